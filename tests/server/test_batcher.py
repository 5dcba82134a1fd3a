"""Dynamic batching of prediction requests."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from composite.model.model import Model
from support.images import CLASS_NAMES
from support.server import create_uploads


def test_batcher_merges_queued_requests_and_separates_responses(client, monkeypatch):
    batch_sizes, delay_elapsed, predict_each = [], Event(), Model.predict_each

    def predict_after_initial_delay(self, images, *arguments):
        batch_sizes.append(len(images))
        delay_elapsed.wait(1)
        delay_elapsed.set()
        return predict_each(self, images, *arguments)

    def request_predictions(index):
        files = create_uploads(CLASS_NAMES[index], 2)
        return client.post(f"/predict?top_k={index + 1}", files=files).json()

    monkeypatch.setattr(Model, "predict_each", predict_after_initial_delay)
    with ThreadPoolExecutor(10) as pool:
        responses = list(pool.map(request_predictions, range(10)))
    assert sum(batch_sizes) == 20
    assert max(batch_sizes) > 2
    for index, predictions in enumerate(responses):
        actual = [(p["matches"][0]["label"], len(p["matches"])) for p in predictions]
        assert actual == [(CLASS_NAMES[index], index + 1)] * 2
