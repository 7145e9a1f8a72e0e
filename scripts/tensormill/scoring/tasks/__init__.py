"""Tasks measure what a head has decoded against the truth."""

from tensormill.scoring.tasks.answering import Answering
from tensormill.scoring.tasks.base import Task
from tensormill.scoring.tasks.classification import Classification
from tensormill.scoring.tasks.detection import Detection
from tensormill.scoring.tasks.embeddings import Retrieval, Verification
from tensormill.scoring.tasks.restoration import Restoration
from tensormill.scoring.tasks.segmentation import Segmentation
from tensormill.scoring.tasks.tagging import Tagging
from tensormill.scoring.tasks.tensors import Tensors
from tensormill.scoring.tasks.transcription import Transcription

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "detection": Detection,
    "segmentation": Segmentation,
    "restoration": Restoration,
    "transcription": Transcription,
    "answering": Answering,
    "tagging": Tagging,
    "retrieval": Retrieval,
    "verification": Verification,
    "tensors": Tensors,
}
