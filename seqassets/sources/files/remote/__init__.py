"""Sources at URLs, through fsspec. Nothing here connects until a source names one."""
