"""`gpuexplorer recipe`. tests/slurm runs the scripts."""

import pytest


@pytest.mark.parametrize(("name", "part"), [("sweep", "#SBATCH"), ("sweep.sbatch", "#SBATCH"), ("epilog", "scontrol")])
def test_a_recipe_is_printed_whole(command, name, part):
    status, out, err = command("recipe", name)
    assert (status, err, out.startswith("#!/bin/bash\n"), part in out) == (0, "", True, True)


@pytest.mark.parametrize("name", ["drain", "../cli/app", ""])
def test_a_wrong_name_lists_the_recipes(command, name):
    status, out, err = command("recipe", name)
    assert (status, out, "Choose from epilog, sweep." in err) == (2, "", True)
