"""The console in Chromium, also with slow and failing replies."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import lab
from durable.testing import delete, upsert
from operated import Post, posts
from support.admin import ADMIN_SECRET, READ_SECRET, admin, operate
from support.servers import eventually

MARKUP = "<img src=x onerror=\"document.title='run'\">"
TABS = "overview data commits actors clients rejections failures result reactions schedules undo check manage actions"


def post(row_id, title="t"):
    return upsert(posts, Post(row_id, title=title))


class Console:
    def __init__(self, page, server):
        self.page, self.server, self.requests = page, server, []
        self.dialog, self.notice = page.get_by_role("dialog"), page.get_by_role("status")
        page.on("request", lambda request: self.requests.append(request))

    def sign_in(self, secret=ADMIN_SECRET):
        self.page.get_by_label("Admin secret").fill(secret)
        self.page.keyboard.press("Enter")

    def open(self, partition=None, **place):
        self.page.evaluate(
            "hash => location.hash = hash", urlencode({"partition": partition, **place} if partition else place)
        )

    def do(self, label, notice, **fields):
        self.page.get_by_role("button", name=label, exact=True).first.click()
        for name, value in fields.items():
            field = self.dialog.locator(f"[name={name}]")
            field.set_input_files(value) if name == "file" else field.fill(value)
        self.dialog.get_by_role("button", name=label, exact=True).click()
        expect(self.notice).to_contain_text(notice, timeout=30_000)

    def shows(self, text):
        expect(self.page.get_by_role("main")).to_contain_text(text, timeout=30_000)

    @property
    def changes(self):
        return [request.url.rpartition("/")[2] for request in self.requests if request.method != "GET"]


@pytest.fixture
def signed_out(page, operated):
    problems, console = [], Console(page, operated)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    page.goto(f"{operated.url}/admin")
    yield console
    elsewhere = [each.url for each in console.requests if not each.url.startswith(operated.url)]
    assert (problems, elsewhere, page.locator("img").count(), page.title() != "run") == ([], [], 0, True)


@pytest.fixture
def console(signed_out):
    signed_out.sign_in()
    expect(signed_out.page.get_by_role("heading", name="Tenants")).to_be_visible()
    return signed_out


def test_an_action_is_bound_to_the_tenant_that_is_shown_however_slow_or_broken_the_server(console, operated, partition):
    page, held, (first, second) = console.page, [], (f"{partition}-{n}" for n in "12")
    devices = [operated.device(name) for name in (first, second)]
    for device in devices:
        device.commit(post("a"))
    console.open(first, tab="manage")
    page.get_by_role("button", name="Prune").click()
    expect(console.dialog).to_contain_text(re.compile(f"Prune the log of .*{first}.*Of its 1 commit"))
    page.route("**/status?*", lambda route: held.append(route))
    console.open(second, tab="manage")
    console.shows("Loading the tenant")
    assert (
        page.get_by_role("heading", level=2).inner_text(),
        page.get_by_role("main").get_by_role("button").count(),
        console.dialog.count(),
    ) == (second, 0, 0)
    eventually(lambda: page.wait_for_timeout(10) or held).pop().fulfill(status=502, body="<html>Bad gateway")
    console.shows("Could not load the tenant. The server answered with error 502.")
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    console.shows("Reset all devices")

    page.route("**/status?*", lambda route: route.fulfill(status=502, body="<html>"))
    console.do("Rotate the epoch", re.compile(f"{second}.*The epoch is rotated"))
    console.shows("What follows is from before")
    assert console.changes == [f"rotate?partition={second}"]
    assert [bool(device.sync_once().header.reset_required) for device in devices] == [False, True]
    page.route("**/rotate?*", lambda route: route.abort())
    page.get_by_role("button", name="Rotate the epoch").click()
    console.dialog.get_by_role("button", name="Rotate the epoch").click()
    expect(console.dialog).to_contain_text("did not answer. The change may or may not have been made.")


def test_the_keyboard_keeps_its_place_and_enter_alone_destroys_nothing(console, operated, partition):
    page, device = console.page, operated.device(partition)
    device.commit(post("a", "first"))
    console.open(partition, tab="manage")
    prune = page.get_by_role("button", name="Prune", exact=True).first
    prune.focus()
    for _ in range(2):
        page.keyboard.press("Enter")
        page.wait_for_timeout(50)
    expect(prune).to_be_focused()
    assert console.changes == []
    page.keyboard.press("Enter")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(console.notice).to_contain_text("The log now starts after commit 0")
    expect(prune).to_be_focused()

    console.open(partition, tab="data", table="posts")
    console.shows("first")
    device.commit(post("a", "second"))
    page.get_by_role("button", name="Show").press("Enter")
    console.shows("second")
    expect(page.get_by_role("button", name="Show")).to_be_focused()


def test_a_wrong_secret_stays_outside_and_the_second_one_only_looks(signed_out, operated, partition):
    console, page = signed_out, signed_out.page
    operated.device(partition).commit(post("a"))
    for secret in ("wrong", "wröng 漢"):
        console.sign_in(secret)
        expect(console.notice).to_have_text("That is not the admin secret.")
        page.reload()
    console.sign_in(READ_SECRET)
    console.open(partition, tab="manage")
    console.shows("This secret only reads")
    assert page.get_by_role("main").get_by_role("button").all_inner_texts() == ["Export"]
    page.evaluate("sessionStorage.secret = 'changed since'")
    page.reload()
    expect(page.get_by_label("Admin secret")).to_be_visible()


def test_a_tenant_is_found_by_part_of_its_name_and_every_view_fits_a_phone(console, operated, partition):
    page, name = console.page, f"{MARKUP} Ünï {partition}"
    device = operated.device(name, MARKUP)
    device.push([post(MARKUP, "mail")], [post("long", "漢" * 100_000)], [post("b", MARKUP)])
    page.set_viewport_size({"width": 360, "height": 640})
    console.open(f"üNÏ {partition[:20].upper()} ")
    page.get_by_role("link", name="Search for similar names").click()
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=2)).to_be_focused()
    expect(page.get_by_text("Size in D1")).to_be_in_viewport()
    assert admin(operated, "status", partition=name).json()["bytes"] > 300_000
    places = [{"tab": tab} for tab in TABS.split()] + [
        {"tab": "row", "table": "posts", "row": MARKUP},
        {"tab": "commit", "seq": 2},
        {"tab": "undo", "since": 0},
    ]
    for place in places:
        console.open(name, **place)
        page.evaluate("new Promise(requestAnimationFrame)")
        expect(page.locator(".loading")).to_have_count(0)
        assert (place, page.evaluate("document.documentElement.scrollWidth"), page.get_by_role("alert").count()) == (
            place,
            360,
            0,
        )
    console.open(name, tab="manage")
    console.do("Rotate the epoch", "rotated")
    expect(console.notice).to_be_in_viewport()


def test_rows_are_whole_with_their_history_also_after_a_prune(console, operated, partition):
    page, device, long = console.page, operated.device(partition), "word " * 400
    device.push([post("old", long)], *([post("a", title)] for title in ("one", "two", "three")))
    database = admin(operated, "status", partition=partition).json()["database"]
    operated.sql("UPDATE _sync_commits SET created_at = 0 WHERE _sync_partition = ?", partition, database=database)
    operate("prune", partition)
    console.open(partition, tab="data", table="posts")
    page.get_by_label("Filter by").select_option(label="id")
    page.get_by_label("id is").fill("old")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="old").click()
    console.shows(long)
    console.shows("The log has no change to this row. The log starts after commit 2.")
    console.open(partition, tab="row", table="posts", row="a")
    expect(page.locator("del")).to_have_text(["two", "one"])
    expect(page.locator("ins")).to_have_text(["three", "two"])
    console.open(partition, tab="row", table="posts", row="never")
    console.shows("No row has exactly this id now.")


def test_a_noisy_actor_is_found_suspended_and_undone(console, operated, partition):
    page, eve = console.page, operated.device(partition, "eve")
    operated.device(partition).push([post("mine", "mail")])
    eve.push(*([post(str(n))] for n in range(60)), [delete(posts, "mine")])
    eventually(lambda: operate("reactions", partition, "--json")[0]["status"] == "dead-letter")
    console.open(partition, tab="reactions")
    page.get_by_label("Status").select_option("completed")
    console.shows("No reactions match.")
    page.get_by_label("Status").select_option("dead-letter")
    console.do("Retry", "tried again")
    console.open(partition, tab="commits")
    page.get_by_role("link", name="Next page").click()
    expect(page.get_by_role("row")).to_have_count(13)
    console.open(partition, tab="clients", actor="eve")
    console.do("Revoke", "It can still connect with a valid token")
    page.get_by_role("link", name="Actors").click()
    console.shows("Who is behind")
    console.do("Suspend", re.compile("eve.*is suspended"))
    assert eve.post(eve.encode([eve.pull])).status_code == 429
    page.get_by_role("link", name="Undo…").first.click()
    page.get_by_label("After commit or time").fill("yesterday")
    page.keyboard.press("Enter")
    console.shows("is neither a commit's number nor a time")
    page.get_by_label("After commit or time").fill("0")
    page.keyboard.press("Enter")
    console.shows("It would change 61 rows")
    page.get_by_label("Only by actor").fill("someone")
    console.shows("The choice has changed")
    expect(page.get_by_role("button", name="Undo", exact=True)).to_have_count(0)
    page.get_by_label("Only by actor").fill("eve")
    page.keyboard.press("Enter")
    console.do("Undo", "Undid 61 commits")
    expect(page.get_by_role("heading", level=2)).to_be_focused()
    assert [row["id"] for row in operate("rows", partition, "posts", "--json")] == ["mine"]
    page.get_by_role("link", name="Take it back").click()
    console.shows("1 commit by durable:undo")
    console.open(partition, tab="manage")
    console.do("Resume", "no longer suspended")
    console.open(partition, tab="actions")
    expect(page.locator("td b")).to_have_text(["resume", "undo", "suspend", "revoke", "retry"])


def test_suspending_a_mistyped_actor_says_so(console, operated, partition):
    operated.device(partition, "eve").commit(post("a"))
    console.open(partition, tab="manage")
    console.do("Suspend an actor", "no client has synced under exactly this name", actor="Eve")
    said = [operate("suspend", partition, "--actor", actor) for actor in ("Eve", "eve")]
    assert ["no client has synced" in each for each in said] == [True, False]
    assert "Eve" in operate("actions", "--search", "suspend")


def test_a_tenant_is_checked_moved_backed_up_restored_and_deleted(console, operated, partition, tmp_path):
    page, device = console.page, operated.device(partition)
    values = {"number": 2**53 - 1, "real": float("-inf"), "flag": False, "data": b"\x00\xff", "doc": "{ }"}
    sample = lab.Sample("s", "p", file=device.upload(bytes(range(256)) * 4000), **values)
    device.commit(post("a", "é😀\x00"), upsert(lab.samples, sample), commit_id="first")
    source = admin(operated, "status", partition=partition).json()["database"]
    operated.sql("UPDATE _sync_partitions SET row_count = 9 WHERE _sync_partition = ?", partition, database=source)
    console.open(partition, tab="check")
    page.get_by_role("button", name="Run the check").click()
    console.shows("1 fault left")
    page.get_by_role("link", name="Actors").click()
    console.shows("Who is behind")
    page.go_back()
    console.shows("listed with 9 rows, and has 2")
    console.do("Fix", "corrected")
    console.shows("All is well")
    console.open(partition, tab="manage")
    console.do("Move", "Writes were paused for")
    console.do("Set the quota", "its own quota", clients="7")
    status = admin(operated, "status", partition=partition).json()
    assert (status["database"] != source, status["quota"]["clients"], status["quota"]["when_full"]) == (True, 7, "wait")

    with page.expect_download() as download:
        console.do("Export", "Exported 2 rows and 1 blob")
    download.value.save_as(own := tmp_path / "console.jsonl")
    operate("export", partition, before := tmp_path / "before.jsonl")
    operate("import", f"{partition} copy", own)
    assert rows_of(f"{partition} copy") == (rows := rows_of(partition))
    device.commit(post("later"), delete(lab.samples, "s"))
    (cut := tmp_path / "cut.jsonl").write_bytes(
        before.read_bytes().replace(b'"version":1,"values"', b'"version":2,"values"')
    )
    for typed, file, refusal in [("x", before, "not the tenant's name"), (partition, cut, "cut short, edited")]:
        page.get_by_role("button", name="Import").click()
        console.dialog.get_by_label("Backup file").set_input_files(file)
        console.dialog.get_by_label("Type the tenant's name").fill(typed)
        page.keyboard.press("Enter")
        expect(console.dialog.get_by_role("alert")).to_contain_text(refusal)
        page.keyboard.press("Escape")
    console.do("Import", "Imported the backup", file=before, typed=partition)
    assert (rows_of(partition), "All is well" in operate("check", partition)) == (rows, True)
    assert operate("result", partition, device.client_id, "first", "--json")[0]["seq"] == 1
    console.do("Delete", "Deleted.", typed=partition)
    expect(page.get_by_role("heading", name="Tenants")).to_be_visible()
    assert admin(operated, "status", partition=partition).status_code == 404


def rows_of(partition):
    return [operate("rows", partition, table, "--json") for table in ("posts", "samples")]
