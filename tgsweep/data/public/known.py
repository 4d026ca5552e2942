"""Public datasets that a config can ask for by name."""

from typing import Any, NamedTuple

from tgsweep.data.public.tgb import TGB_NAMES

_SNAP = "https://snap.stanford.edu"
_GITHUB = "https://raw.githubusercontent.com"
_TGX = f"{_GITHUB}/ComplexData-MILA/TGX/8076211960947d9ecb694cdd8d09f057474d2dfb/data"
_NEC = (
    f"{_GITHUB}/nec-research/recurrency_baseline_tkg/5f196393cf1bd7b8faa13a81ceaf1e7957319785/data"
)
_TGB = "https://object-arbutus.alliancecan.ca/swift/v1/14c95234f6cd4a21a47deafe20cce2a7/tgb"
_TGB_SECOND_VERSIONS = ("tgbl-wiki", "tgbl-review", "tgbl-coin", "tgbl-flight")


class Known(NamedTuple):
    """A public dataset: its authors, its files and how to read them."""

    credit: str
    base: str  # the address that its files are under
    files: dict[str, str | None]  # the SHA-256 of each, uncompressed, where there is a known one
    options: dict[str, Any] = {}  # noqa: RUF012 - defaults for its FileSource; never changed
    lines: int | None = None  # expected in a file without a known checksum


def _facts(credit: str, folder: str, *checksums: str) -> Known:
    names = (f"{stem}.txt" for stem in ("train", "valid", "test", "entity2id", "relation2id"))
    files: dict[str, str | None] = dict(zip(names, checksums, strict=True))
    return Known(credit, f"{_NEC}/{folder}", files, {"inverse": True})


KNOWN = {
    "uci": Known(
        "Messages among students (Panzarasa, Opsahl and Carley, 2009)",
        f"{_SNAP}/data",
        {"CollegeMsg.txt.gz": "e00ba2415373dee52c00616065bcceaa4750e78de60d1855c76470600f10740f"},
    ),
    "enron": Known(
        "Mail among employees (Shetty and Adibi, 2004), as Poursafaei et al. packaged it",
        _TGX,
        {"ml_enron.csv": "83777a7449e31ab486bb64242180a04beda61c23798b2fc1f6deea530fbd2cef"},
        {"features": []},
    ),
    "wikipedia": Known(
        "Edits of pages, with 172 features (Kumar, Zhang and Leskovec, 2019)",
        f"{_SNAP}/jodie",
        {"wikipedia.csv": None},
        {"bipartite": True},
        lines=157_475,
    ),
    "bitcoin-alpha": Known(
        "Ratings among traders (Kumar, Spezzano, Subrahmanian and Faloutsos, 2016)",
        f"{_SNAP}/data",
        {
            "soc-sign-bitcoinalpha.csv.gz": (
                "1b2a970f327d0ceba0c57bd5919670257cbe4cc0704e2ddac09abc4b08e2ca4d"
            )
        },
        {"columns": {"src": 0, "dst": 1, "time": 3}},
    ),
    "icews14": _facts(
        "Political events (Boschee et al., 2015; García-Durán, Dumančić and Niepert, 2018)",
        "ICEWS14",
        "09d9ec8df4b779e9793229d240a79c762c5c6f7846b31ee5f2522413a6595d57",
        "bb9462c02b6fb56f15822692ab9f80d782d6c2cc89e5ed7a83bae2c6022cab66",
        "a72ddd5cc3c86105d48b76620a1c08223fcdc43ef57d1eb9e10b27fd05b471ab",
        "0251b09f1c2e56cdc5506f9d7f83e7a88d5d54c3df25609ae8ce4edb7fb3e573",
        "32fcce0906d05205824f03e980981436a71a85feba72a817f5291e4afda9d04e",
    ),
    "yago": _facts(
        "Yearly facts (Mahdisoltani, Biega and Suchanek, 2015; Jin et al., 2020)",
        "YAGO",
        "31f78c30627ffe143940a5dadf06562602944e58f1c766481e894a366561f7ec",
        "c99d9d520264a9f0f8ef5774436f0d3941fbb3637181b6f2ad0dd665da9d2bb2",
        "9b2c808c89f9045ddbc92983b84e88333fa1ce695abacd4f2531d47d9df5248a",
        "3a5482d19f80b3936ca735ea105db799f5c500b170c57f7a59f0ea2650231789",
        "83e460205fa11720980c814aa99d70b4ec42ff9571f7ce9915390e262fc8dc34",
    ),
    **{
        name: Known(
            "TGB (Huang et al., 2023)" if "tgbl" in name else "TGB 2.0 (Gastinger et al., 2024)",
            _TGB,
            {f"{name}{'-v2' * (name in _TGB_SECOND_VERSIONS)}.zip": None},
        )
        for name in TGB_NAMES
    },
}
