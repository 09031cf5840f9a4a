"""Lets an engine reach a registry as imagesmith's own client does."""

from imagesmith._util.network import Network
from imagesmith.engine.access import Access
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry, opened


def access_to(registry: Registry) -> Access:
    """Returns the login and TLS settings with which an engine can reach the registry.

    The registry must have answered once, which settles whether it speaks TLS.
    """
    transport = registry.transport
    login = transport.login
    return Access(
        registry.reference.host,
        login.user,
        login.password,
        login.identity_token,
        transport.network.trusted(),
        transport.scheme == "http",
    )


def pull_from(engine: Engine, pinned: str, config_digest: str, network: Network) -> Image:
    """Pulls an image by digest into the engine, and checks that it has `config_digest`."""
    reference = Reference.parse(pinned)
    with opened(reference, network) as registry:
        if registry.manifest(reference.version) is None:
            raise registry.missing()
        engine.pull(pinned, access=access_to(registry))
    image = engine.image(pinned)
    image = image and engine.completed(image)
    if image is None or engine.config_digest(image) != config_digest:
        raise HostError(
            f"What {engine.name} pulled for {pinned} is not the image that was certified.",
            "Do not use it; check the registry and any mirror of it.",
            "wrong-digest",
        )
    return image
