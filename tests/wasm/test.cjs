// node test.cjs <the JavaScript that `bindings` wrote>

const assert = require("node:assert/strict");
const test = require("node:test");

const path = require("node:path").resolve(process.argv[2]);

function newClient() {
    delete require.cache[path];
    return require(path);
}

test("each client draws its own delays", () => {
    const firstDelays = Array.from({ length: 8 }, () => newClient().delays(false)[0]);
    assert.equal(new Set(firstDelays).size, 8);
});

test("a schedule reads the clock only for a deadline", (context) => {
    const now = context.mock.method(performance, "now");
    assert.equal(newClient().delays(false).length, 4);
    assert.equal(now.mock.callCount(), 0);
    assert.equal(newClient().delays(true).length, 4);
    assert.notEqual(now.mock.callCount(), 0);
});

test("a budget, a bucket and a breaker keep their limits", () => {
    assert.deepEqual([...newClient().admitted()], [10, 3, 2]);
});

test("a backoff waits", () => {
    const [client, start] = [newClient(), performance.now()];
    client.back_off(200);
    // The loop is counted and not timed, so a fast CPU may be several times early.
    assert.ok(performance.now() - start > 20);
});

test("locks that need no waiting, and a CAS loop that loses, work", () => {
    assert.deepEqual([...newClient().counts(20)], [1, 1, 21]);
});

test("tasks share an async mutex and an event count", () => {
    assert.deepEqual([...newClient().contend(50)], [5000, 1]);
});
