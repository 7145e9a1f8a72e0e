from tensormill.meta.loading.datasets import MetaTestDataset as MetaTestDataset
from tensormill.meta.loading.datasets import MetaTrainDatabase as MetaTrainDatabase
from tensormill.meta.loading.datasets import collate_fn as collate_fn
from tensormill.meta.loading.datasets import get_episode_loader as get_episode_loader
from tensormill.meta.loading.datasets import get_meta_test_loader as get_meta_test_loader
from tensormill.meta.loading.datasets import get_meta_train_loader as get_meta_train_loader
from tensormill.meta.loading.few_shot import FewShotEpisodes as FewShotEpisodes
