"""A run launcher that reports health as Docker's does: a run that it did not start is lost."""

import dagster as dg
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus


class ContainerLauncher(dg.DefaultRunLauncher):
    @classmethod
    def from_config_value(cls, inst_data, config_value):
        return cls(inst_data=inst_data)

    @property
    def supports_check_run_worker_health(self):
        return True

    def check_run_worker_health(self, run):
        has_container = "docker/container_id" in run.tags
        return CheckRunHealthResult(
            WorkerStatus.RUNNING if has_container else WorkerStatus.NOT_FOUND
        )
