from seqassets_tests.sources.files.conftest import bucket, only_local_servers, s3  # noqa: F401
