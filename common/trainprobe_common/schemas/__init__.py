"""The schemas of the API's requests and responses."""

from typing import TYPE_CHECKING

from trainprobe.lazy import load_on_first_use
from trainprobe_common.schemas.events import (
    ALERT,
    RELATIVE_STEP,
    Config,
    Console,
    Histogram,
    JobEvent,
    Metrics,
    StateChanged,
    StreamEvent,
    TrialEnded,
)
from trainprobe_common.schemas.fields import (
    ENDED,
    TRAINING,
    Body,
    DeviceKind,
    Digest,
    Kind,
    Name,
    PathText,
    Priority,
    RequestBody,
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
    Labels,
    Origin,
    Resources,
    ScriptCall,
)
from trainprobe_common.schemas.overrides import Overrides
from trainprobe_common.schemas.wording import RUN_ID

if TYPE_CHECKING:
    from trainprobe_common.schemas.runs import Attempt, Run, RunChanges, RunView, Waiting
    from trainprobe_common.schemas.submissions import Grid, Launch, Submission
    from trainprobe_common.schemas.table import (
        ColumnChoices,
        GroupPage,
        Notes,
        RunGroup,
        RunPage,
        Spread,
    )
else:  # a script that only tracks needs none of these
    __getattr__ = load_on_first_use(
        __name__,
        {
            ".runs": "Attempt RunChanges Run RunView Waiting",
            ".submissions": "Grid Launch Submission",
            ".table": "ColumnChoices RunGroup GroupPage Notes RunPage Spread",
        },
    )
