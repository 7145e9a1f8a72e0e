"""The names in a MetaD2A data folder, and in the steps that lead to one."""

from typing import Literal, get_args

Part = Literal["train", "valid", "test"]
PARTS: tuple[Part, ...] = get_args(Part)
Parts = dict[Part, list[int]]  # the indexes of the records or classes in each part
Role = Literal["predictor", "generator"]
ROLES: tuple[Role, ...] = get_args(Role)
Format = Literal[
    "imagenet32", "cifar10", "cifar100", "mnist", "svhn", "aircraft", "pets", "folders"
]

# The set that tasks' class ids count in. MetaD2A's feature script writes the second name.
TASK_SET = "imgnet32"
TASK_SETS = (TASK_SET, "imagenet32")
NB201_PREFIX = "meta_train_tasks_"
NB201_TASK_LIST = "meta_train_task_lst.pt"
# The predictors read these tables of architectures from their data folder too.
NB201_ARCHITECTURES = "nasbench201.pt"
NB201_TABLES = (NB201_ARCHITECTURES, "nasbench201_info.pt", "ridx.pt")
NB201_VARIANT = "nas-bench-201"
NB201_VALID = 400  # their loaders validate on the first so many of an order, and train on the rest
# The MobileNetV3 loaders open split files only by these names.
METAD2A_DATABASE = "collected_database"
DIFFUSIONNAG_DATABASE = "database_219152_14.0K"
MAX_CLASSES = 100_000
DEFAULT_MODEL = "resnet18.tv_in1k"


def features_file(name: str) -> str:
    return f"{name}bylabel.pt"


def class_split_file(name: str) -> str:
    return f"{name}_class_split.json"


def order_file(database: str) -> str:
    return f"{database}_idx.pt"


def processed_folder(role: str) -> str:
    return f"{role}/processed"


def split_file(role: str, database: str, part: str) -> str:
    return f"{processed_folder(role)}/{database}_{part}.pt"
