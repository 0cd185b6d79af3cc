site_name: mcjax
site_description: Monte Carlo for SGD and SGDA whose samples come from a Markov chain
docs_dir: build/pages # links that `make docs` lays, so that paths are those of the repository
site_dir: build/site
strict: true
exclude_docs: __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Guides:
      - docs/getting-started.md
      - docs/your-theorem.md
      - docs/deep-tails.md
      - docs/worst-case.md
      - docs/your-method.md
      - docs/compare.md
      - docs/agents.md
      - docs/inference.md
      - docs/your-data.md
      - docs/batches.md
      - docs/gpu.md
      - docs/cluster.md
      - docs/choosing.md
      - docs/gallery.md
  - Background:
      - docs/glossary.md
      - docs/statistics.md
      - docs/linear.md
      - docs/catalogue.md
      - docs/performance.md
      - docs/inputs.md
      - docs/formats.md
      - docs/engine.md
      - docs/architecture.md
      - CHANGELOG.md
  - Papers:
      - docs/papers.md
      - figures/README.md
      - figures/claims.md
      - docs/errata.md
      - docs/errata-stability.md
  - Reference:
      - docs/api.md
      - docs/reference/mcjax.md
      - docs/reference/chains.md
      - docs/reference/methods.md
      - docs/reference/schedules.md
      - docs/reference/projections.md
      - docs/reference/problems.md
      - docs/reference/studies.md
      - docs/reference/stats.md
      - docs/reference/theory.markov.md
      - docs/reference/theory.pl.md
      - docs/reference/theory.stability.md
      - docs/reference/io.md
      - docs/reference/plot.md
      - docs/reference/experiments.md
      - docs/reference/commands.md

theme:
  name: material
  font: false
  icon:
    logo: material/chart-bell-curve-cumulative
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
extra_css: [docs/assets/site.css]
extra:
  generator: false
  polyfills: [docs/assets/iframe-worker.js] # by this name, it replaces one from the network

hooks: [scripts/site_hooks.py]
plugins:
  - search:
      separator: '[\s\-.,()=]+'
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["scripts/site_hooks.py:AsUsersSeeIt"]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # one entry may explain several; a test checks the names
            filters: public
            group_by_category: false
            line_length: 96
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.betterem: {smart_enable: all} # x* and f* are optima, not emphasis
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # a git host's anchors
