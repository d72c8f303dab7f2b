"""Construction of a face network from its trunk's name."""

from typing import Any

from dms_training.networks.face import FaceNet
from dms_training.networks.lean import LeanNet
from dms_training.networks.pfld import PfldNet
from dms_training.options import TrunkName


def create_face_network(trunk: TrunkName, **network_kwargs: Any) -> FaceNet:
    network_class = LeanNet if trunk == "lean" else PfldNet
    return network_class(**network_kwargs)
