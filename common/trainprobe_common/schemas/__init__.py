"""The bodies of the API's requests and answers."""

from trainprobe_common.schemas.events import (
    ALERT,
    RELATIVE_STEP,
    Config,
    Console,
    JobEvent,
    Metrics,
    StateChanged,
    StreamEvent,
    TrialEnded,
)
from trainprobe_common.schemas.fields import (
    ENDED,
    RUN_ID,
    TRAINING,
    Body,
    DeviceKind,
    Digest,
    Kind,
    Name,
    PathText,
    Priority,
    Request,
    Role,
    RunId,
    Settings,
    State,
    Tags,
    Words,
    as_name,
    checked,
    new_run_id,
)
from trainprobe_common.schemas.jobs import (
    BundleRef,
    Code,
    Git,
    Grid,
    Labels,
    Launch,
    Origin,
    ScriptCall,
    Submission,
    Terms,
)
from trainprobe_common.schemas.runs import Attempt, Changes, Run, RunView, Waiting
from trainprobe_common.schemas.table import ColumnChoices, Group, GroupPage, Notes, RunPage, Spread
