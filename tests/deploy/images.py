"""Gives access to the buildah store in which scripts/test has built the images."""

import json
import os

from harness import run_to_the_end


def buildah_command(*arguments):
    folder = os.environ["FEDAGG_IMAGES"]
    store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
    return ["buildah", *store, *arguments]


def buildah(*arguments):
    return run_to_the_end(*buildah_command(*arguments), quiet=True).strip()


def configuration(image):
    return json.loads(buildah("inspect", "--type=image", f"localhost/{image}"))["Docker"]["config"]
