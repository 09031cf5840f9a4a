"""Makes gzip copies of layers, for engines and media types that have no zstd."""

from dataclasses import replace

from imagesmith._util.network import Network
from imagesmith.oci import compression, pieces
from imagesmith.oci.manifest import GZIP_LAYER, ZSTD_LAYER
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.oci.uploads import blob_of


def as_gzip(layer: Layer, network: Network) -> Layer:
    """Returns a zstd layer compressed with gzip instead, or any other layer as it is.

    The copy is cached.
    """
    if layer.media_type != ZSTD_LAYER:
        return layer

    def write_tar(tar: TarWriter) -> None:
        for chunk in compression.decompress(blob_of(layer, network)):
            tar.write(chunk)

    piece, _ = pieces.piece_for(pieces.key_of("gzip", layer.diff_id), write_tar, compression.gzip)
    return replace(
        layer,
        digest=piece.digest(),
        size=piece.size,
        pieces=(piece,),
        repository=None,
        media_type=GZIP_LAYER,
    )
