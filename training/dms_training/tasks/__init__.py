"""One task for each network that can be trained."""

from dms_training.options import Role
from dms_training.tasks.base import Task
from dms_training.tasks.detector import DetectorTask
from dms_training.tasks.eyes import EyeTask
from dms_training.tasks.face import FaceTask
from dms_training.tasks.identity import IdentityTask
from dms_training.tasks.teacher import TeacherTask

TASKS: dict[Role, type[Task]] = {
    "face": FaceTask,
    "detector": DetectorTask,
    "eyes": EyeTask,
    "identity": IdentityTask,
    "teacher": TeacherTask,
}
