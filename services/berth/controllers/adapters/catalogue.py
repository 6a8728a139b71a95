"""Every adapter."""

from __future__ import annotations

from berth.controllers.adapters.argo_rollout import ARGO_ROLLOUT
from berth.controllers.adapters.description import Adapter
from berth.controllers.adapters.job_set import JOB_SET
from berth.controllers.adapters.leader_worker_set import LEADER_WORKER_SET
from berth.controllers.adapters.ray_cluster import RAY_CLUSTER
from berth.controllers.adapters.ray_job import RAY_JOB
from berth.controllers.adapters.ray_service import RAY_SERVICE
from berth.controllers.adapters.train_job import TRAIN_JOB
from berth.controllers.adapters.training_job import TRAINING_JOBS
from berth.controllers.adapters.volcano_job import VOLCANO_JOB

ADAPTERS: tuple[Adapter, ...] = (
    JOB_SET,
    LEADER_WORKER_SET,
    RAY_CLUSTER,
    RAY_JOB,
    RAY_SERVICE,
    *TRAINING_JOBS,
    TRAIN_JOB,
    VOLCANO_JOB,
    ARGO_ROLLOUT,
)
