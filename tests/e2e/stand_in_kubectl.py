"""A fake kubectl. The cluster is the folder $CLUSTER, and `exec` runs real programs in it.

No server runs. Instead, `fedagg ctl train` copies a fixture's run folder. A test controls the
cluster by creating files in $CLUSTER. The functions below give the files' names.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CLUSTER = Path(os.environ["CLUSTER"])
FIXTURE = Path(__file__).parents[1] / "fixtures/release-0.1.0"
RUNNING = {"state": {"running": {}}, "ready": True}
WAITING = {"state": {"waiting": {"reason": "PodInitializing"}}, "ready": False}


def has(name):
    return (CLUSTER / name).exists()


def exited(status):
    return {"state": {"terminated": {"exitCode": status, "reason": "Ended"}}, "ready": False}


def objects():
    return [json.loads(path.read_text()) for path in sorted(CLUSTER.glob("objects/*"))]


def matching(options):
    """Returns the objects that match the selector: terms like a=b or a!=b, separated by commas."""

    def holds(term, labels):
        key, value = term.split("=")
        return (labels.get(key.removesuffix("!")) == value) != key.endswith("!")

    terms = options["selector"].split(",")
    return [o for o in objects() if all(holds(t, o["metadata"]["labels"]) for t in terms)]


def status_of(pod):
    name = pod["metadata"]["name"]
    is_staged = has(f"pods/{name}/tmp/staged")
    main = WAITING if not is_staged else exited(0) if has("stopped") else RUNNING
    keeper = WAITING if not is_staged else exited(137) if has("keeper-killed") else RUNNING
    first = [{"name": "stager", **(exited(0) if is_staged else RUNNING)}]
    then = [{"name": "main", **main}]
    if name.endswith("-agg"):
        then.append({"name": "keeper", **keeper})
    if has("native-sidecar"):
        first.insert(0, {"name": "proxy", **RUNNING})
    if has("ordinary-sidecar"):
        then.insert(0, {"name": "proxy", **(exited(1) if has("stopped") else RUNNING)})
    status = {"initContainerStatuses": first, "containerStatuses": then}
    if has("evicted") and name.endswith("-agg"):
        status |= {"phase": "Failed", "reason": "Evicted"}
    return status


def get(words, options):
    if words[0] == "service":
        print(json.dumps({"spec": {"clusterIP": "10.0.0.1", "ports": [{}]}}))
        return
    pods = [o | {"status": status_of(o)} for o in matching(options) if o["kind"] == "Pod"]
    print(json.dumps({"items": pods}))


def create():
    for made in json.load(sys.stdin)["items"]:
        name = made["metadata"]["name"]
        (CLUSTER / f"objects/{made['kind']}-{name}").write_text(json.dumps(made))
        if made["kind"] == "Pod":
            for folder in ("stage", "tmp", "var/lib/fedagg"):
                (CLUSTER / "pods" / name / folder).mkdir(parents=True)


def delete(words, options):
    named = [o for o in objects() if o["metadata"]["name"] in words[1:]]
    for target in named if words[1:] else matching(options):
        kind, name = target["kind"], target["metadata"]["name"]
        if kind.lower() in words[0].lower().split(","):
            (CLUSTER / f"objects/{kind}-{name}").unlink()
            if kind == "Pod":
                shutil.rmtree(CLUSTER / "pods" / name)


def control(step, run):
    if step == "train":
        shutil.copytree(FIXTURE, run, dirs_exist_ok=True)
        (run / "best.safetensors").unlink()
        (run / "best.safetensors").hardlink_to(run / "model.safetensors")
    (CLUSTER / ("stopped" if step == "stop" else f"in-{step}")).touch()
    while has(f"hold-{step}"):
        time.sleep(0.05)
    print("done")


def copy_out(command):
    """Copies files out of a pod.

    The file `copies` has one word for each coming copy, which says how that copy goes. The last
    word applies to all later copies.
    """
    plan = (CLUSTER / "copies").read_text().split() if has("copies") else ["good"]
    (CLUSTER / "copies").write_text(" ".join(plan[1:] or plan))
    if plan[0] == "failed":
        sys.exit("error: the connection was reset")
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    cut = {"good": None, "cut-after-an-entry": 512, "cut-in-a-model": archive.find(b"fedagg.round")}
    sys.stdout.buffer.write(archive[: cut[plan[0]]])


def execute(pod, container, command):
    (found,) = (o for o in objects() if o["kind"] == "Pod" and o["metadata"]["name"] == pod)
    status = status_of(found)
    states = {c["name"]: c["state"] for c in status["initContainerStatuses"]}
    states |= {c["name"]: c["state"] for c in status["containerStatuses"]}
    if "running" not in states[container] or "reason" in status:
        sys.exit(f"error: container {container} is not running")
    root = CLUSTER / "pods" / pod
    for path in ("/tmp/staged", "/stage", "/var/lib/fedagg"):
        if not any(str(root) in word for word in command):
            command = [word.replace(path, f"{root}{path}") for word in command]
    if command[0] == "fedagg":
        control(command[2], Path(command[3]))
    elif command[-1] == "kill 1":
        (CLUSTER / "stopped").touch()
    elif "--create" in " ".join(command):
        copy_out(command)
    else:
        sys.exit(subprocess.run(command).returncode)


def main(arguments):
    with (CLUSTER / "calls").open("a") as calls:
        print(json.dumps(arguments), file=calls)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    flags = [word for word in arguments[:end] if word.startswith("--")]
    options = {flag[2:].partition("=")[0]: flag.partition("=")[2] for flag in flags}
    verb, *words = (word for word in arguments[:end] if word not in flags)
    if verb == "get":
        get(words, options)
    elif verb == "create":
        create()
    elif verb == "delete":
        delete(words, options)
    elif verb == "exec":
        execute(words[0], options["container"], arguments[end + 1 :])
    else:
        print(verb, *words)


if __name__ == "__main__":
    main(sys.argv[1:])
