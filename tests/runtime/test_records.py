"""The training log and its callback."""

import pytest

import composite
from composite.runtime.records import LOG_NAME, read_log


def drop_timing(records):
    return [record | {"images_per_second": None} for record in records]


def test_log_equals_callback_records_and_survives_resume(train_digits, tmp_path):
    settings, records = {"base.epochs": 2, "increment.steps": 12}, []
    model = train_digits(settings, callback=records.append)
    assert read_log(model.directory) == records
    assert [(r["stage"], r["session"], r["step"]) for r in records] == [
        *[("base", 1, step) for step in (12, 24)],
        *[("increment", session, step) for session in (2, 3) for step in (10, 12)],
    ]
    assert records[-1]["terms"].keys() == {"cosine", "relation", "margin"}

    def interrupt_increment(record):
        if record["session"] == 3 and record["step"] == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_digits(settings, model="resumed", callback=interrupt_increment)
    composite.train(model="resumed", resume=True, verbose=False)
    assert drop_timing(read_log(tmp_path / "resumed")) == drop_timing(records)


def test_photo_model_has_log(photo_workspace):
    assert read_log(photo_workspace / "model")[0]["terms"]["cosine"] > 0


def test_read_log_skips_truncated_line(tmp_path):
    (tmp_path / LOG_NAME).write_text('{"step": 1}\n{"step": 2, "ter')
    assert read_log(tmp_path) == [{"step": 1}]
