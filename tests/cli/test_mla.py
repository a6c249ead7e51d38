"""Plans of models with MLA: their answers, and what `infer plan` says of their cache."""

import json

import fixtures
from cli_case import MODEL, CommandCase
from command import IN_FLOAT32, INFER
from model_copy import ModelCopy

SPARSE = fixtures.named("glm-sparse")
NO_ROOM = "more ranks add no room for tokens"


class Mla(CommandCase):
    def rules(self, rules):
        path = self.scratch / "rules.json"
        path.write_text(json.dumps({"tp_plan": rules}))
        return ("--sharding", path)

    def plan(self, *flags, model=SPARSE):
        done = INFER.run("plan", "--model", model.folder, "--json", *flags)
        self.assertNotIn("warning", done.stderr)
        return json.loads(done.stdout)

    def actions(self, *flags):
        modules = self.plan("--tp", 2, *flags)["modules"]
        return {m["name"].split(".")[-1]: m["action"] for m in modules if "self_attn" in m["name"]}

    def test_any_action_on_any_module_gives_the_answer(self):
        for name in self.actions():
            for action in ("colwise", "rowwise", "gather", "replicate"):
                with self.subTest(name, action=action):
                    flags = ("--tp", 2, *self.rules({name: action}))
                    logits = IN_FLOAT32.logits(SPARSE.folder, SPARSE.tokens, *flags)
                    SPARSE.check(logits, float32=True)

    def test_past_the_models_context_a_token_still_sees_index_topk_positions(self):
        model = ModelCopy(SPARSE, self.scratch / "model")
        model.configure(max_position_embeddings=8)
        flags = ("--max-context", len(SPARSE.tokens))
        SPARSE.check(IN_FLOAT32.logits(model.folder, SPARSE.tokens, *flags), float32=True)

    def test_other_programs_words_give_the_default(self):
        default = self.actions()
        self.assertEqual(default["kv_b_proj"], "colwise")
        self.assertEqual(default["wq_b"], "replicate")
        for rules in (
            {"kv_a_proj_with_mqa": "mla_kv_a_proj"},
            {"self_attn": "mla", "*": "gather"},
            {"kv_b_proj": "rowwise"},
        ):
            self.assertEqual(self.actions(*self.rules(rules)), default)
        self.assertEqual(self.actions("--sharding", fixtures.ROOT / "configs/mla.yaml"), default)

    def test_each_rank_with_a_head_caches_the_latents_and_the_indexers_keys(self):
        report = self.plan("--tp", 4)
        config = SPARSE.config
        width = config["kv_lora_rank"] + config["qk_rope_head_dim"]
        latents = config["num_hidden_layers"] * width
        keys = config["indexer_types"].count("full") * config["index_head_dim"]
        held = sorted(
            (len(range(*rank["q_heads"])), rank["kv_bytes_per_token"]) for rank in report["ranks"]
        )
        # The ranks take turns at having no head.
        most, every = 2 * (latents - width + keys), 2 * (latents + keys)
        self.assertEqual(held, [(0, most), (1, most), (1, most), (1, every)])
        self.assertTrue(report["whole_cache"])
        self.assertEqual(report["mla"], {"latent": 24, "rope_key": 8, "index_topk": 24})

    def test_the_report_and_the_picture_say_when_ranks_add_no_room(self):
        picture = self.scratch / "plan.svg"
        for flags, says in (
            (("--model", SPARSE.folder, "--tp", 2), True),
            ((*MODEL, "--tp", 3), False),
            ((*MODEL, "--tp", 4), True),
            ((*MODEL, "--tp", 2, *self.rules({"self_attn": "replicate"})), True),
        ):
            with self.subTest(flags):
                report = INFER.run("plan", *flags, "--svg", picture).stdout
                for text in (report, picture.read_text()):
                    self.assertEqual(NO_ROOM in text, says)
                    self.assertEqual("MLA heads" in text, SPARSE.folder in flags)

    def test_verify_compares_each_block(self):
        done = INFER.run("verify", "--model", SPARSE.folder, "--tp", 3, "--device", "cpu")
        self.assertNotIn("warning", done.stderr)
