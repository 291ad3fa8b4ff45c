import pytest

import oarlock


def test_a_damaged_model_is_named(job, launch, tmp_path):
    launch(job)
    model = tmp_path / "run" / "model"
    oarlock._native.verify(model)
    (model / "part-0000.bin").write_bytes(b"")
    with pytest.raises(oarlock.Error, match="part-0000.bin"):
        oarlock._native.verify(model)
