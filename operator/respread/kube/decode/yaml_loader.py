"""The YAML loader on which those for manifests and for kubeconfigs are built."""

import yaml
from yaml.composer import Composer


class YamlLoader(Composer, yaml.CSafeLoader):
    """libyaml's parser takes tabs where kubectl does. Its composer would crash on deep nesting."""

    def __init__(self, text: bytes) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
