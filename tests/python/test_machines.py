"""One script on two machines, under mpirun."""

from python_case import run_script, script

from machines_case import MachinesCase

ANSWER = """
with load(deterministic=True, {}) as llm:
    print(llm.generate([1, 2, 3], max_tokens=6, seed=1, temperature=1).tokens)
"""


class Machines(MachinesCase):
    def test_only_the_first_goes_on(self):
        alone = run_script(ANSWER.format("")).stdout.splitlines()
        for tp in (3, "auto"):
            done = self.launch(*[script(ANSWER.format(f"tp={tp!r}, machines=2"))] * 2)
            self.assertEqual((done.returncode, done.stdout.splitlines()), (0, alone), done.stderr)

    def test_a_followers_exception_reaches_the_first(self):
        first = script(ANSWER.format("tp=2, machines=2"))
        second = script(
            """
            try:
                load(tp=2, machines=2, dtype="half")
            except infer.ArgumentError:
                __import__("signal").pause()  # until the launcher ends it
            """
        )
        done = self.launch(first, second)
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stderr, r"DeviceError: machine 1 \(.+\): .*dtype")
