from tests.support.site import GATE

NAMED = ("--item-output", "out/{item}.txt")


def test_a_failed_item_is_named_and_a_later_run_makes_only_that(ckpt, here):
    command = 'echo "$ITEM_ITEM" >> starts; [ -e mended -o "$ITEM_ITEM" = 007 ] && echo ok > "$ITEM_OUTPUT"'
    run = ("sweep", "run", *NAMED, "--items", "007", "--items", "a b", "--command", command, "--poll-interval", 0.2)
    failed = ckpt(*run, "--max-attempts", 1)
    assert failed.code == 1
    assert "item a b.txt exited with code 1" in failed.out
    assert "exited with code 1: a b.txt" in ckpt("sweep", "status", *NAMED).out
    state = ckpt("sweep", "status", *NAMED, "--json").json
    assert (state["done"], state["missing_items"], state["complete"]) == (1, ["a b.txt"], False)
    here.write("mended", "")
    assert ckpt(*run, "--json").json["skipped"] == 1
    assert ckpt(*run, "--json", "--redo", "007.txt").json["skipped"] == 1
    assert sorted(here.read("starts").splitlines()) == ["007", "007", "a b", "a b"]


def test_cancel_ends_the_jobs_and_the_run(ckpt, start, here):
    assert "no sweep has been started" in ckpt("sweep", "cancel", *NAMED).err
    running = start("sweep", "run", *NAMED, "--items", '["a", "b"]', "--command", GATE, "--poll-interval", 0.2)
    running.await_saying("Submitted items a.txt, b.txt")
    assert "Cancelled items a.txt, b.txt." in ckpt("sweep", "cancel", *NAMED).out
    assert running.wait().code == 1
    here.await_empty_queue()
