from tokparity.extension import Capability, Kind

KIND = Kind(
    name="plain",
    title="Plain",
    target="plain_engine:Plain",
    distribution="plain-backend",
    package="tokenizers",
    reads="folder",
    can=Capability.MARKERS | Capability.WRAP | Capability.CHAT,
    by_default=False,
    install="install plain-backend",
    reads_eot=False,
)
