from mcjax.cli import main

main()
