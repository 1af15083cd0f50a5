"""Anthropic's SDK reads the bridge's list of models. BRIDGE is the address of a bridge with the alias `smart`."""
import os

import anthropic

models = anthropic.Anthropic(base_url=os.environ["BRIDGE"], api_key="none").models
ids = ["smart", "echo/fast", "echo/slow", "sh"]

page = models.list()
assert ([model.id for model in page.data], page.has_more, page.first_id, page.last_id) == (ids, False, "smart", "sh"), page
assert [model.id for model in models.list(limit=1)] == ids
assert [model.id for model in models.list(after_id="echo/fast")] == ids[2:]
assert [model.id for model in models.list(before_id="sh", limit=2)] == ["echo/fast", "echo/slow", "smart"]

for name in ["smart", "echo/fast"]:
    model = models.retrieve(name)
    assert (model.type, model.display_name, model.created_at.year) == ("model", name, 1970), model
