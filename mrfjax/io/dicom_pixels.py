"""From a DICOM file's bytes to true values. It is also the plug-in through which pydicom uses imagecodecs."""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, pixels, uid

# Lossless JPEG, 12-bit JPEG and JPEG-LS are common in archives, and pydicom decodes none of them by itself.
_CODECS = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K], "jpeg2k_decode"
    ),
}


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plug-in."""
    return syntax in _CODECS


def _decode(data: bytes, runner: Any) -> bytes:
    runner.set_option("planar_configuration", 0)
    values = getattr(imagecodecs, _CODECS[runner.transfer_syntax])(data).astype(runner.pixel_dtype)
    # JPEG-LS has no signs, and pydicom looks for one at the stream's depth, which can exceed the stored bits.
    lost_sign = runner.transfer_syntax in uid.JPEGLSTransferSyntaxes and runner.pixel_representation
    spare = runner.bits_allocated - runner.bits_stored if lost_sign else 0
    return (values << spare >> spare).tobytes()


for _syntax in _CODECS:
    pixels.get_decoder(_syntax).add_plugin("mrfjax", (__name__, "_decode"))


def stored_frames(file: Dataset, as_labels: bool) -> np.ndarray:
    """The stored numbers of each frame, or its colours."""
    if "TransferSyntaxUID" not in file.file_meta:
        syntaxes = {(True, True): uid.ImplicitVRLittleEndian, (False, True): uid.ExplicitVRLittleEndian}
        file.file_meta.TransferSyntaxUID = syntaxes.get(file.original_encoding, uid.ExplicitVRBigEndian)  # type: ignore[arg-type]
    values = pixels.pixel_array(file)
    values = values.reshape(-1, *values.shape[-3 if file.SamplesPerPixel > 1 else -2 :])
    in_palette = file.PhotometricInterpretation == "PALETTE COLOR" and not as_labels
    return pixels.apply_color_lut(values, file)[..., :3] if in_palette else values


def rescaled(stored: np.ndarray, file: Dataset, slope: float | None, intercept: float | None) -> np.ndarray:
    """A frame after the modality LUT or its own rescaling, with MONOCHROME1 turned into its MONOCHROME2 twin."""
    bits = file.get("BitsStored")
    if table := file.get("ModalityLUTSequence"):
        stored, bits = pixels.apply_modality_lut(stored.astype(np.int32), file), table[0].LUTDescriptor[2]
        slope = intercept = None
    if file.PhotometricInterpretation == "MONOCHROME1":
        stored = (2**bits - 1 if stored.dtype.kind == "u" else -1) - stored
    slope, intercept = float(slope or file.get("DoseGridScaling") or 1), float(intercept or 0)
    return stored if (slope, intercept) == (1, 0) else (stored * slope + intercept).astype(np.float32)
