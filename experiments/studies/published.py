"""The figures that the two papers print, to set beside ours. Errors are in percent.

Wu and Chung, Cross entropy: a new solver for Markov random field modeling and applications to medical image
segmentation, MICCAI 2005. Loog and van Ginneken, Supervised segmentation by iterated contextual pixel
classification, 2002.
"""

from typing import NamedTuple


class Figures(NamedTuple):
    """A row of Wu and Chung's. An empty entry is one that the paper, in the text that we have, does not give."""

    bp_energy: str = ""
    bp_error: str = ""
    ce_energy: str = ""
    ce_error: str = ""


WU_CHUNG = {
    "table_1": {
        "bar 3, SNR 2": Figures("2,215,505", "18.65", "1,656,942 ± 7,707", "9.01 ± 1.53"),
        "bar 3, SNR 3": Figures("1,848,604", "7.54", "1,577,403 ± 17,069", "3.52 ± 0.69"),
        "bar 3, SNR 4": Figures("1,598,662", "2.25", "1,523,299 ± 17,271", "1.44 ± 0.96"),
        "bar 3, SNR 5": Figures("1,526,652", "0.59", "1,501,826 ± 2,126", "0.22 ± 0.28"),
        "bar 6, SNR 2": Figures("2,101,877", "19.29", "1,319,552 ± 4,612", "1.20 ± 0.37"),
        "bar 6, SNR 3": Figures("1,659,417", "8.30", "1,242,550 ± 1,923", "0.59 ± 0.20"),
        "bar 6, SNR 4": Figures("1,408,863", "3.13", "1,232,195 ± 2,309", "0.03 ± 0.06"),
        "bar 6, SNR 5": Figures("1,250,346", "0.68", "1,216,728 ± 2,223", "0.07 ± 0.12"),
        "circle 3, SNR 2": Figures("2,241,872", "17.58", "1,721,610 ± 6,633", "11.45 ± 1.04"),
        "circle 3, SNR 3": Figures("2,000,580", "8.59", "1,691,143 ± 3,865", "6.72 ± 0.54"),
        "circle 3, SNR 4": Figures("1,817,165", "4.49", "1,672,465 ± 2,259", "3.37 ± 0.40"),
        "circle 3, SNR 5": Figures("1,774,078", "2.34", "1,675,028 ± 926", "1.91 ± 0.20"),
        "circle 6, SNR 2": Figures("2,178,246", "18.65", "1,348,983 ± 3,880", "4.45 ± 1.11"),
        "circle 6, SNR 3": Figures("1,715,610", "8.30", "1,295,023 ± 1,162", "1.98 ± 0.25"),
        "circle 6, SNR 4": Figures("1,516,673", "4.39", "1,278,273 ± 3,337", "1.86 ± 0.08"),
        "circle 6, SNR 5": Figures("1,380,865", "1.86", "1,269,815 ± 634", "1.37 ± 0.08"),
    },
    "table_2": {
        "3%": Figures("348,740", "", "211,878.3 ± 2,737.2", ""),
        "5%": Figures("488,391", "", "257,021.0 ± 1,505.7", ""),
        "7%": Figures("487,083", "6.58", "229,624.5 ± 1,184.7", "3.57 ± 0.02"),
        "9%": Figures("691,409", "11.65", "525,039.5 ± 768.6", "9.08 ± 0.01"),
    },
    "table_3": {
        "1": Figures("19,361", "", "", "2.29 ± 0.08"),
        "2": Figures("28,049", "", "", "3.70 ± 0.14"),
        "3": Figures("34,641", "", "", "6.87 ± 0.24"),
        "4": Figures("31,483", "4.98", "25,458 ± 12", "2.94 ± 0.02"),
        "5": Figures("22,104", "", "", "1.80 ± 0.08"),
        "6": Figures("35,652", "", "", "5.50 ± 0.16"),
        "7": Figures("37,561", "", "", "6.23 ± 0.24"),
        "8": Figures("29,782", "4.72", "25,317 ± 24", "2.86 ± 0.16"),
    },
    "section_3_3": {"mean": Figures("177,475.56 ± 769.93", "", "174,338.81 ± 765.84", "")},
}

LOOG_VAN_GINNEKEN = {
    "table_1": {1.0: ("25", "14"), 1.5: ("18", "8"), 2.0: ("12", "5"), 2.5: ("9", "4")},
    "table_2": {0.0: ("9.0", "7.8"), 1.0: ("5.2", "3.1"), 1.5: ("6.2", "3.3"), 2.0: ("6.3", "3.4")},
}
"""For each radius, the errors of plain classification and of ICPC with a context radius of 1."""
