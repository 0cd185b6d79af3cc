import math
import sys

import psutil
import pytest
from support import KEY, harmonic, run_python, sign_problem

import mcjax
from mcjax._util import checks, memory

V1 = "cgroup cgroup rw,cpu,memory", "4:cpu,memory:", "memory.limit_in_bytes", str(2**63 - 4096)
V2 = "cgroup2 cgroup2 rw", "0::", "memory.max", "max"


@pytest.mark.parametrize(("filesystem", "prefix", "name", "unlimited"), [V1, V2])
@pytest.mark.parametrize("root", ["/", "/slurm/job_7"])
def test_the_least_limit_among_the_ancestors_counts(
    tmp_path, filesystem, prefix, name, unlimited, root
):
    tree = tmp_path / "tree"
    limits = {
        "slurm": "8000",
        "slurm/job_7": "4000",
        "slurm/job_7/step_0": unlimited,
        "slurm/job_8": "1000",
    }
    for group, limit in limits.items():
        (tree / group).mkdir(parents=True)
        (tree / group / name).write_text(limit + "\n")
    (tmp_path / "cgroup").write_text(f"9:name=systemd:/\n{prefix}/slurm/job_7/step_0/task_0\n")
    (tmp_path / "mountinfo").write_text(
        f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:3 {root} {tree}{root} rw shared:9 - {filesystem}\n"
    )
    assert memory.cgroup_limit(tmp_path) == 4000


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert memory.cgroup_limit(tmp_path) == math.inf


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has cgroups.")
def test_the_limit_refuses_what_the_machine_could_hold(monkeypatch):
    used = psutil.Process().memory_info()
    monkeypatch.setattr(memory, "cgroup_limit", lambda: used.rss - used.shared + 1e9)
    checks.fits_in_memory("A table", 7e8, "")
    with pytest.raises(mcjax.InputError, match=r"has 1\.0 GB of memory left"):
        checks.fits_in_memory("A table", 9e8, "")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells what a process holds.")
def test_what_the_process_holds_already_counts():
    before = checks.memory_bytes()
    held = b"1" * 10**8
    assert before - checks.memory_bytes() == pytest.approx(len(held), rel=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
def test_every_call_heeds_the_limits_of_the_process():
    output = run_python("""
        import re, resource, numpy as np, mcjax
        from support import KEY, harmonic, sign_problem
        subject = sign_problem(), harmonic()
        mcjax.simulate(*subject, key=KEY, runs=2, steps=2)
        for kind, field in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
            status = open("/proc/self/status").read()
            taken = 1024 * int(re.search(field + r":\\s*(\\d+)", status)[1])
            soft, hard = resource.getrlimit(kind)
            resource.setrlimit(kind, (taken + 10**9, hard))
            np.empty(int(0.95 * mcjax._util.checks.memory_bytes()), np.uint8)
            print(round(mcjax._util.checks.memory_bytes() / 1e9, 1))

            long = dict(key=KEY, steps=10**9)  # none of these would ever end
            for call in (
                lambda: mcjax.deep_tail(*subject, **long, envelope=lambda k: 1 / k, ensembles=5000),
                lambda: mcjax.simulate(*subject, **long, runs=2 * 10**6),
                lambda: mcjax.studies.tails(*subject, **long, runs=2 * 10**6),
            ):
                try:
                    call()
                except mcjax.InputError as error:
                    print("GB of memory left" in str(error))
            resource.setrlimit(kind, (soft, hard))
    """)
    assert output.split() == ["1.0", "True", "True", "True"] * 2


def test_a_join_that_cannot_fit_is_refused(monkeypatch):
    subject = sign_problem(), harmonic()
    ranges = range(1000), range(1000, 2000)
    parts = [mcjax.simulate(*subject, key=KEY, runs=runs, steps=10) for runs in ranges]
    gaps = sum(part["gap"].nbytes for part in parts)
    monkeypatch.setattr(checks, "memory_bytes", lambda: gaps)
    with pytest.raises(mcjax.InputError, match="The joined result would take"):
        mcjax.join(parts)
    monkeypatch.setattr(checks, "memory_bytes", lambda: 3 * gaps)
    assert len(mcjax.join(parts).runs) == 2000
