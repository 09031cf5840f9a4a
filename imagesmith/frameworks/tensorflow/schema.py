"""What a user may write in a row of this framework's releases."""

from imagesmith.compat.user.schema import OnToolkits
from imagesmith.compat.user.values import Arch, Cudnn, Some


class Release(OnToolkits):
    """A row of TensorFlow releases."""

    cudnn: Cudnn | None = None
    sass: Some[Arch]
    ptx: Arch
