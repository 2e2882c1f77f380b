-- Every message of the ledger, byte for byte. The hash chain covers seq, time, subject and data.
-- A repeated insert is merged away; a different message under the same seq is kept, for
-- `sluice audit verify` to name.
CREATE TABLE IF NOT EXISTS records (
    seq UInt64,
    time DateTime('UTC'),
    subject String,
    data String,
    -- Counts a job's events from 1. It is 0 for operators' actions and checkpoints.
    step UInt32
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (seq, cityHash64(subject, data))
SETTINGS index_granularity = 256;

-- What the records say of each job. Until a merge a job can have several rows, so read `jobs`.
CREATE TABLE IF NOT EXISTS job_versions (
    -- The seq of the job's first, last and every record.
    seq UInt64,
    last_seq UInt64,
    seqs Array(UInt64),
    submitted DateTime('UTC'),
    agent String,
    id String,
    -- The session's id and alias, the chat turn, and the tool that was called. Each may be empty.
    session String,
    session_name String,
    turn String,
    tool String,
    background UInt8,
    trace_id String,
    -- As sent, but redacted.
    intent String,
    command String,
    reason String,
    role String,
    decision String,
    rules Array(String),
    -- The first rule that denied the job, if one did.
    denied_by String,
    policy String,
    -- 1 if the job has ever awaited approval.
    asked UInt8,
    approver String,
    tier String,
    profile String,
    workspace String,
    worker String,
    backend String,
    attempts UInt8,
    status String,
    ended UInt8,
    message String,
    -- NULL if nothing ran.
    exit_code Nullable(Int32),
    stdout String,
    stderr String,
    truncated UInt8,
    redactions UInt32,
    cpu_ms UInt64,
    peak_memory_bytes UInt64,
    applied UInt8,
    added UInt32,
    modified UInt32,
    deleted UInt32,
    -- Two lists of one length. A path that ends in ** stands for many files beneath it.
    change_paths Array(String),
    change_kinds Array(String),
    undoes String,
    hosts_asked Array(String),
    hosts_reached Array(String),
    hosts_refused Array(String),
    -- Time spent queued (also behind the session's earlier jobs), awaiting approval and in the command, and from submission to the last event.
    queue_ms Float64,
    approval_ms Float64,
    run_ms Float64,
    total_ms Float64
) ENGINE = ReplacingMergeTree(last_seq)
PARTITION BY toYYYYMM(submitted)
ORDER BY (toDate(submitted), seq)
SETTINGS index_granularity = 2048;

-- One row for each job.
CREATE VIEW IF NOT EXISTS jobs AS SELECT * FROM job_versions FINAL;

-- The installation whose ledger this database holds. Another one may not write to it.
CREATE TABLE IF NOT EXISTS source (
    installation String
) ENGINE = ReplacingMergeTree
ORDER BY installation;
