"""Each way of installing gives a fedagg that works without access to the checkout."""

import os
import re
import shutil
import sys
import zipfile

import pytest
from harness import BUILD, ROOT, RunFolder, free_port, run_to_the_end
from wheels import package

DATA = "/usr/share/datasets/fashion-mnist"
CUDA_MODULE = next(ROOT.glob("build-deb/lib/**/libfedagg_cuda.so"), None)
DEMO = "fedagg demo --rounds 2 --out run"
NO_GPU = "fedagg serve --backend cuda --out unused 2>&1 || true"

PYTHON_CLIENT = """
import fedagg, fedagg.track, numpy as np

class Client:
    def get_parameters(self, config):
        return [np.zeros(1)]

    def fit(self, parameters, config):
        return [fedagg.aggregate(np.array([[1.0], [2], [90]]), rule="median")], 1, {}

fedagg.start_client("127.0.0.1:PORT", Client())
assert fedagg.simulate(lambda index: Client(), 3, workers=2).model == [2]
"""


def copy_nvidia_libraries(folder):
    """Copies the real cuBLAS, and a fake driver that can do no more than count its GPUs."""
    folder.mkdir(parents=True)
    shutil.copy(BUILD / "tests/stand_in_driver/libcuda.so.1", folder)
    learner = CUDA_MODULE.with_name("libfedagg_cuda_learner.so")
    for path in re.findall(r"=> (\S+/libcublas\S+)", run_to_the_end("ldd", learner)):
        shutil.copy(path, folder)


def check_program(sh, home, modules):
    """Checks the installed program.

    `home` is the working directory of `sh`. `modules` is where the CUDA module should be.
    """
    sh(DEMO)
    assert RunFolder(home / "run").rounds()[1]["metrics"]["accuracy"] > 0.75
    if CUDA_MODULE is None:
        assert sh("fedagg --version").endswith("back ends: cpu\n")
        return
    assert re.search(rf"cuda \(\S*{modules}/libfedagg_cuda.so\)", sh("fedagg --version"))
    # The loader stops at an empty library, so this also hides the driver of a machine that has one.
    (home / "no-driver").mkdir()
    (home / "no-driver/libcuda.so.1").touch()
    assert "no NVIDIA driver" in sh(f"LD_LIBRARY_PATH=$PWD/no-driver {NO_GPU}")
    copy_nvidia_libraries(home / "nvidia")
    # Only the module's own code has this message. So the module and its libraries have loaded.
    assert "CUDA failed while looking for a GPU" in sh(f"LD_LIBRARY_PATH=$PWD/nvidia {NO_GPU}")


def check_python(sh, home):
    port = str(free_port())
    (home / "client.py").write_text(PYTHON_CLIENT.replace("PORT", port))
    serve = f"fedagg serve --listen 127.0.0.1:{port} --min-clients 1 --rounds 1 --out median"
    sh(f"{serve} & python client.py; wait $!")
    assert RunFolder(home / "median").model() == [2]


def test_the_debs(root):
    root.give(package("fedagg_*.deb"), package("libfedagg-dev_*.deb"), ROOT / "examples/cpp")
    root.install("/opt/fedagg_*.deb dataset-fashion-mnist")
    check_program(root.sh, root.path, "/usr/lib/[^ ]*fedagg")
    unit = (root.path / "usr/lib/systemd/system/fedagg-client.service").read_text()
    assert "ExecStart=/usr/bin/fedagg " in unit

    root.install("/opt/libfedagg-dev_*.deb cmake g++ make")
    root.sh("cmake -S /opt/cpp -B /tmp/line && cmake --build /tmp/line")
    address = f"127.0.0.1:{free_port()}"
    serve = f"fedagg serve --listen {address} --min-clients 1 --rounds 200 --out line"
    root.sh(f"{serve} & /tmp/line/line {address} 1; wait $!")
    assert RunFolder(root.path / "line").model()[0] == pytest.approx([3, 1], abs=0.01)


def test_the_wheel_carries_all_but_nvidias_libraries(root):
    wheel = package("fedagg-*-cp311-*_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if re.search("libcu(da|blas)", name)]
        assert [name for name in archive.namelist() if "licenses/libgrpc" in name]
    root.give(wheel)
    root.give(DATA, to="usr/share/datasets")
    root.install("python3-venv")
    download = ["download", "--quiet", "--only-binary=:all:", "--python-version=3.11", wheel]
    run_to_the_end(sys.executable, "-m", "pip", *download, f"--dest={root.path / 'opt'}")
    root.sh("python3 -m venv /venv && /venv/bin/pip install --no-index --find-links /opt fedagg")

    def sh(script):
        return root.sh(f". /venv/bin/activate; {script}")

    check_program(sh, root.path, "/venv/lib/python3.11/site-packages/fedagg")
    check_python(sh, root.path)


def test_pip_install_from_a_git_url(tmp_path):
    clone, venv = tmp_path / "clone", tmp_path / "venv"
    listing = ["git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in filter(
        lambda name: (ROOT / name).exists(), run_to_the_end(*listing, quiet=True).splitlines()
    ):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    commit = "git init -q; git add .; git -c user.name=test -c user.email= commit -qm test"
    run_to_the_end("bash", "-ec", commit, cwd=clone)
    run_to_the_end(sys.executable, "-m", "venv", venv)
    # With the build folder inside the source, ccache can reuse earlier compilations.
    install = ["install", "--quiet", "--config-settings=build-dir=build-pip", f"git+file://{clone}"]
    run_to_the_end(venv / "bin/pip", *install, deadline=1800)
    shutil.rmtree(clone)

    def sh(script):
        hidden = f'mount -t tmpfs none "$1"; {script}'
        env = {"PATH": f"{venv}/bin:{os.defpath}"}
        command = ["unshare", "--mount", "bash", "-ec", hidden, "-", ROOT]
        return run_to_the_end(*command, cwd=tmp_path, env=env)

    check_program(sh, tmp_path, f"{venv}/lib/[^/]+/site-packages/fedagg")
    check_python(sh, tmp_path)
