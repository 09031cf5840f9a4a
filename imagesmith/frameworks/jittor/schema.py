"""What a user may write in a row of this framework's releases."""

from imagesmith.compat.user.schema import OnToolkits
from imagesmith.compat.user.values import Arch, Cudnn


class Release(OnToolkits):
    """A row of Jittor releases."""

    cudnn: Cudnn
    newest_arch: Arch
