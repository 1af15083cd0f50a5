// Hands work to the real claude, and sees it through: approvals, a question, the diff, files, steering and a fork.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { HOME, api, control, have, loses, press, say, saying, sees, suitsEachScreen, touch, visit } = require("./support.cjs");

const SESSION = "fix/the #1 bug?";
const REPOSITORY = path.join(HOME, "shop");
const ANSWER = "## Done\n\nThe total now **includes tax**:\n\n- one\n- two\n\n```sh\nmake test\n```\n\n| File | Lines |\n|---|--:|\n| `total.py` | 2 |";
const lastTurn = (page) => page.locator("article").last();
const ends = (page, turns) => page.locator("article").nth(turns - 1).locator(".state", { hasText: /^done$/ }).waitFor();

async function namesItsOwnFields(page) {
  await visit(page, "");
  await sees(page, ".empty", "Nothing waits for you");
  await press(page, "Start work");
  await control(page, "Prompt").fill("hi");
  await control(page, "Model").selectOption("Another model…");
  await control(page, "Another model").fill("claude");
  await control(page, "Workspace").selectOption("Another directory…");
  for (const [directory, name, problem] of [["relative", "", /^Workspace: must be an absolute/], ["/nowhere", "", /Workspace/], [REPOSITORY, "x".repeat(300), /^Session name: must/]]) {
    await control(page, "Another directory").fill(directory);
    await control(page, "Session name").fill(name);
    await touch(page.getByRole("button", { name: "Start" }));
    await sees(page, ".problem", problem);
    assert.doesNotMatch(await page.innerText(".problem"), /cwd|session_id/);
  }
  await control(page, "Session name").fill("");
  await loses(page, ".problem");
  await control(page, "Workspace").selectOption("A new, empty directory");
  await page.getByLabel("Own worktree").check();
  await touch(page.getByRole("button", { name: "Start" }));
  await sees(page, ".problem", /Own worktree.*Workspace/);
}

async function startsAndApproves(page) {
  await control(page, "Prompt").fill(`@@script ${JSON.stringify(["shell echo 'tax = 2' > total.py; touch new.txt", saying(ANSWER).slice(2)])}`);
  await control(page, "Workspace").selectOption(REPOSITORY);
  await page.getByLabel("Own worktree").check();
  await control(page, "Permissions").selectOption("Ask me first");
  await control(page, "Session name").fill(SESSION);
  await suitsEachScreen(page, "start");
  await touch(page.getByRole("button", { name: "Start" }));
  await sees(page, "h1", SESSION);
  await sees(page, "article .state", "needs approval");
  await touch(page.getByRole("link", { name: /^Inbox ?1$/ }));
  await sees(page, "h1", "Inbox");
  await sees(page, ".approval pre", "echo 'tax = 2' > total.py; touch new.txt");
  await suitsEachScreen(page, "inbox");
  await press(page, "Allow");
  await touch(page.locator(".row", { hasText: SESSION }));
  await press(page, "Whole session");
  await sees(page, "h1", SESSION);
}

async function showsTheConversation(page) {
  await ends(page, 1);
  await sees(page, ".prompt", "@@script");
  for (const [tag, text] of [["h2", "Done"], ["strong", "includes tax"], ["li", "two"], ["pre", "make test"], ["td", "total.py"]]) {
    await sees(page, `.markdown ${tag}`, text);
  }
  await sees(page, ".diff .removed", "-tax = 0");
  await sees(page, ".diff .added", "+tax = 2");
  await sees(page, ".file summary", "new.txt");
  assert.equal(fs.readFileSync(`${REPOSITORY}/total.py`, "utf8"), "tax = 0\n");
  await suitsEachScreen(page, "session");
  const call = page.locator(".tool", { has: page.locator("b", { hasText: "Bash" }) });
  assert(!(await call.locator("pre").first().isVisible()));
  await touch(call.locator("summary"));
  await sees(call, "pre", "touch new.txt");
}

async function showsHiddenCharactersAndDenies(page) {
  await say(page, "@@shell touch safe\u202e\u200bgpj.sh");
  await sees(page, ".approval pre", /^touch safeU\+202E U\+200Bgpj\.sh$/);
  await sees(page, ".approval", "holds hidden characters");
  await control(page, "Reason").fill("not that name");
  await suitsEachScreen(page, "approval");
  await press(page, "Deny");
  await sees(lastTurn(page), ".markdown", "not that name");
  await sees(lastTurn(page), ".tool .state", "denied");
  await ends(page, 2);
}

async function answersAQuestion(page) {
  const options = [{ label: "Red", description: "warm" }, { label: "Blue", description: "cool" }];
  await say(page, `@@tool AskUserQuestion ${JSON.stringify({ questions: [{ question: "Which colour?", header: "Pick", multiSelect: false, options }] })}`);
  await press(page, "Answer");
  await sees(page, ".problem", "Answer “Which colour?” first.");
  await page.getByLabel("Blue").check();
  await suitsEachScreen(page, "question");
  await press(page, "Answer");
  await sees(lastTurn(page), ".markdown", "Blue");
  await ends(page, 3);
}

async function allowsForTheSession(page) {
  await say(page, `@@script ${JSON.stringify(["shell mkdir made", "shell echo hello > made/it.html", "say both ran"])}`);
  await press(page, "Allow for session");
  await sees(page, ".markdown", "both ran");
  await ends(page, 4);
}

async function steers(page) {
  await say(page, "@@hold");
  await sees(lastTurn(page), ".markdown", "w4");
  await say(page, "@@say turned left", "Steer");
  await sees(page, "#toast", "The running turn has it.");
  await have("release the model");
  await sees(lastTurn(page), ".prompt", "turned left");
  await sees(lastTurn(page), ".markdown", "turned left");
  await ends(page, 5);
}

async function movesFiles(page) {
  await press(page, "Files");
  await touch(page.getByRole("link", { name: "made/" }));
  const [download] = await Promise.all([page.waitForEvent("download"), touch(page.getByRole("button", { name: "it.html" }))]);
  assert.deepEqual([download.suggestedFilename(), fs.readFileSync(await download.path(), "utf8")], ["it.html", "hello\n"]);
  await page.setInputFiles("[type=file]", { name: "a #b?.txt", mimeType: "text/plain", buffer: Buffer.from("sent") });
  await sees(page, ".row", "a #b?.txt");
  await suitsEachScreen(page, "files");
  const { cwd } = (await api("/v1/runs")).data[0];
  assert.equal(fs.readFileSync(`${cwd}/made/a #b?.txt`, "utf8"), "sent");
  await press(page, "Conversation");
}

async function forks(page) {
  await say(page, "MARK-kept");
  await ends(page, 6);
  await press(page, "Fork");
  await control(page, "Prompt").fill("@@recall");
  await sees(page, "form", "That of the forked session");
  await touch(page.getByRole("button", { name: "Start" }));
  await loses(page, "h1", "Start work");
  await sees(lastTurn(page), ".markdown", "MARK-kept");
  await sees(page, "summary", "messages");
}

module.exports = [namesItsOwnFields, startsAndApproves, showsTheConversation, showsHiddenCharactersAndDenies, answersAQuestion, allowsForTheSession, steers, movesFiles, forks];
