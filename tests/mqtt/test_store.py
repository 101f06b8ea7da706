"""Buckets that have versioning, are in another region, or return their listings in pages."""

import os
from urllib.parse import parse_qsl, urlsplit

import pytest
from harness import wait_for
from services import KEYS, Gateway, Store, error

ONE_ROUND = ["--rounds=1", "--min-clients=1"]


@pytest.fixture
def versioned(brokered, store):
    """Creates a bucket with versioning, and returns its name."""
    store.send("PUT", f"/{brokered.run_id}")
    store.set_versioning(brokered.run_id, "Enabled")
    return brokered.run_id


def query_of(request):
    return dict(parse_qsl(urlsplit(request.path).query, keep_blank_values=True))


@pytest.mark.parametrize("status", ["Enabled", "Suspended"])
def test_no_old_version_or_marker_stays(brokered, store, versioned, status):
    for method in ("PUT", "PUT", "DELETE"):  # Imitates what a crash leaves behind.
        store.send(method, f"/{versioned}/fedagg-v1/{brokered.run_id}/update-old")
    store.send("PUT", f"/{versioned}/other")
    store.set_versioning(versioned, status)

    def put_twice(request, forward):
        """Repeats each PUT, like a client that did not get the first response."""
        if request.command == "PUT":
            forward()
        return forward()

    url = brokered.enter_context(Gateway(store, put_twice)).url.replace("models", versioned)
    server = brokered.serve("--wait-for-commands", f"--s3={url}")
    swarm = brokered.swarm(server, clients=2)
    assert store.versions(versioned) == ["other"]
    server.ctl("train", "--rounds=3")
    wait_for(lambda: {name[:12] for name in store.versions(versioned)} == {"model-000003", "other"})
    server.ctl("stop")
    assert swarm.wait() == server.wait() == 0
    assert store.versions(versioned) == ["other"]


def test_versions_go_from_a_store_whose_name_looks_like_a_bucket(brokered, store, versioned):
    flags = [f"--s3=http://minio.s3.localhost:{store.port}/{versioned}", "--insecure"]
    server = brokered.serve(*flags, env=os.environ | KEYS | {"no_proxy": "*"})
    server.wait_for_log("through the broker")
    assert store.versions(versioned) == []


@pytest.mark.parametrize("denied", ["versions", "versionId"])
def test_keys_that_cannot_remove_versions_work_only_without_versioning(
    brokered, store, versioned, denied
):
    def deny(request, forward):
        return error(403, "AccessDenied") if denied in query_of(request) else forward()

    url = brokered.enter_context(Gateway(store, deny)).url
    server = brokered.serve("--join-timeout=5s", f"--s3={url.replace('models', versioned)}")
    assert server.wait() == 1
    assert "s3:DeleteObjectVersion" in server.log()

    store.send("PUT", f"/models/fedagg-v1/{brokered.run_id}/update-old")
    server = brokered.serve(*ONE_ROUND, f"--s3={url}")
    assert brokered.swarm(server).wait() == server.wait() == 0
    assert store.objects(brokered.run_id) == []


LISTS = {
    "list-type": ("ListBucketResult", "<Contents>{}</Contents>", "continuation-token"),
    "versions": ("ListVersionsResult", "<Version>{}</Version>", "version-id-marker"),
    "uploads": ("ListMultipartUploadsResult", "<Upload>{}</Upload>", "upload-id-marker"),
}


def paged(kind, prefix, following):
    """Returns a hook that serves this kind of listing in pages. Every second page is empty."""
    root, entry, marker = LISTS[kind]
    element = "Next" + marker.title().replace("-", "")

    def intercept(request, forward):
        query = query_of(request)
        if kind not in query:
            if "versions" in query:
                return error(501, "NotImplemented")
            return (204, "none", b"") if request.command == "DELETE" else forward()
        page = int(query.get(marker, 0))
        fields = f"<Key>{prefix}left-{page}</Key><VersionId>v</VersionId><UploadId>u</UploadId>"
        xml = entry.format(fields) * (page % 2)
        if following(page) is not None:
            xml += f"<IsTruncated>true</IsTruncated><{element}>{following(page)}</{element}>"
        return 200, "none", f"<{root}>{xml}</{root}>".encode()

    return intercept


@pytest.mark.parametrize("kind", LISTS)
def test_the_sweep_reads_every_page(brokered, store, kind):
    intercept = paged(kind, f"fedagg-v1/{brokered.run_id}/", lambda n: n + 1 if n < 3 else None)
    gateway = brokered.enter_context(Gateway(store, intercept))
    brokered.serve(f"--s3={gateway.url}").wait_for_log("through the broker")
    named = {"list-type": "", "versions": "versionId=v", "uploads": "uploadId=u"}[kind]
    assert [gateway.count("DELETE", f"left-{page}", named) for page in range(4)] == [0, 1, 0, 1]


@pytest.mark.parametrize("kind", LISTS)
def test_the_sweep_goes_on_after_a_refusal(brokered, store, kind):
    pages = paged(kind, f"fedagg-v1/{brokered.run_id}/", lambda n: n + 1 if n < 3 else None)

    def intercept(request, forward):
        if request.command == "DELETE" and "left-1" in request.path:
            return error(403, "AccessDenied")
        return pages(request, forward)

    gateway = brokered.enter_context(Gateway(store, intercept))
    brokered.serve(f"--s3={gateway.url}")
    wait_for(lambda: gateway.count("DELETE", "left-3") > 0)


def test_a_list_that_goes_in_a_circle_is_an_error(brokered, store):
    intercept = paged("list-type", "", lambda page: page % 2 + 1)
    gateway = brokered.enter_context(Gateway(store, intercept))
    server = brokered.serve("--join-timeout=5s", f"--s3={gateway.url}")
    assert server.wait() == 1
    assert "list has no end" in server.log()


def test_the_stores_own_region_is_followed(brokered, tmp_path):
    brokered.store = brokered.enter_context(Store(tmp_path / "s", MINIO_SITE_REGION="eu-west-1"))
    brokered.store.start()
    server = brokered.serve("--rounds=1")
    signer = brokered.swarm(server, prefix="z", s3=brokered.store.url, env=os.environ | KEYS)
    assert brokered.swarm(server).wait() == signer.wait() == server.wait() == 0
    assert "the bucket is in the region eu-west-1, not us-east-1" in server.log()


@pytest.mark.parametrize("status", [301, 307])
def test_a_region_at_another_host_is_named(brokered, store, status):
    def redirect(request, _forward):
        request.extra["x-amz-bucket-region"] = "eu-west-1"
        return error(status, "Redirect", "<Message>Use the other endpoint.</Message>")

    server = brokered.serve(f"--s3={brokered.enter_context(Gateway(store, redirect)).url}")
    assert server.wait() == 1
    assert "(Use the other endpoint); the bucket's region is eu-west-1" in server.log()


def test_an_update_that_cannot_be_removed_is_logged_and_removed_later(brokered, store):
    refusing = [True]

    def intercept(request, forward):
        is_refused = refusing and request.command == "DELETE" and "/update-" in request.path
        return error(403, "AccessDenied") if is_refused else forward()

    gateway = brokered.enter_context(Gateway(store, intercept))
    server = brokered.serve("--wait-for-commands", "--min-clients=1", f"--s3={gateway.url}")
    brokered.swarm(server)
    server.ctl("train", "--rounds=1")
    server.wait_for_log("objects stay in the store for now: .*AccessDenied")
    refusing.clear()
    server.ctl("train", "--rounds=1")
    wait_for(lambda: not any("/update-" in key for key in store.objects(brokered.run_id)))
