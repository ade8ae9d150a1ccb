"""PPO's reuse of a draw on several ranks."""

import pytest
from cluster import UNFINISHED, fit
from helpers import KNAPSACK, TINY_RUN, assert_same_weights, load


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [TINY_RUN, KNAPSACK], ids=["tsp", "own problem"])
def test_two_ranks_resume_bit_for_bit_in_the_middle_of_a_draws_updates(tourgrad, recipe):
    own = {"ranks": 2, "recipe": [*recipe, "--estimator=PPO"]}
    alone = ["--run_dir=one", "--trainer.devices=1", "--trainer.callbacks=null"]
    fit("whole", **own)
    fit("run", **own, status=UNFINISHED, DISTURB="1 6 SIGTERM")
    tourgrad("fit", *own["recipe"], "--ckpt_path=run/checkpoints/last.ckpt", *alone)
    assert load("one/checkpoints/last.ckpt")["tourgrad"]["progress"]["instances"] == 2 * 8 + 4
    fit("run", **own)
    assert_same_weights("whole/checkpoints/last.ckpt", "run/checkpoints/last.ckpt")
    assert load("run/checkpoints/last.ckpt")["tourgrad"]["progress"]["tours"] == 3 * 8 * 16
