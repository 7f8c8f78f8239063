"""The ways a job ends early. Each becomes one message and an exit status."""


class JobError(Exception):
    """A failure with a known cause, such as a full disk."""

    exit_status = 1


class InputError(JobError):
    """The input, or a file or potential that it names, cannot give a right answer."""

    exit_status = 2


class Interrupted(JobError):
    """A signal stopped the job after a checkpoint; running it again resumes it."""

    exit_status = 75
