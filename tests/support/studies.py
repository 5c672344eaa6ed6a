"""A study of a command, with the test acting as the worker."""

from tests.support import eventually

BODY = {"command": "fit --x={x} {seed}", "space": ["x=0..1"], "minimize": "loss", "budget": 6}


def begin(api, **fields):
    response = api.http.post("/studies", json=BODY | fields)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def points(values, name="loss"):
    steps = list(range(len(values)))
    columns = {"steps": steps, "times": steps, "values": values}
    return {"type": "metrics", "names": [name], "counts": [len(values)], **columns}


def x_of(attempt):
    return float(attempt.command["words"][1].removeprefix("--x="))


def work(api, study, logged=lambda x: points([(x - 0.7) ** 2]), most=99):
    """Finish up to `most` trials, and return the command of each."""
    done = []
    while len(done) < most:
        attempt = eventually(lambda: api.claim() or api.state(study) != "running")
        if attempt is True:
            break
        attempt.write(logged(x_of(attempt)), end={"state": "succeeded"})
        done.append(attempt.command["words"])
    return done
