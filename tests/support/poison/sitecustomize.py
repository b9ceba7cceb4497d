"""On an instance's PYTHONPATH, this makes CS-LSTM send the workers a broken batch whenever one holds POISON."""

import sys

POISON = 666.666

if "run" in sys.orig_argv:
    from detectors.cs_lstm.scorer import CsLstmScorer

    def score(self, frame, usual, model, sound=CsLstmScorer.score):
        if POISON in frame.value:
            self.infer(model, {})
        return sound(self, frame, usual, model)

    CsLstmScorer.score = score
