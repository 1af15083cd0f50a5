// The parts of the API's JSON that the page reads. Only the type checker uses this file.

type ErrorBody = { message: string; code: string; param: string | null; partial_content?: string };
type Page<T> = { data: T[]; last_id: string | null; has_more: boolean };
type Load = { active: number; queued: number };
type Session = { externalId: string; harness: string; turns: number; lastUsedAt: number; cwd: string | null };
type Terminal = { name: string; state: string | null; screen: string | null };
type DailyUsage = { day: string; harness: string; outcome: string; key: string; runs: number; inputTokens: number; outputTokens: number };
type Key = {
  id: number; name: string; state: "active" | "expired" | "revoked"; requestsToday: number; tokensToday: number;
  limits: { requestsPerDay: number | null; tokensPerDay: number | null };
};
type Health = { status: "ok" | "degraded"; store?: string; backends: Backend[]; ts: string };
type RunResult = { choices?: { message: { content: string | null } }[]; error?: ErrorBody };

type Status = {
  version: string; startedAt: number; settingsChanged: string | null;
  admission: Load; upstreamAdmission: Load;
  workers: { busy: number; idle: number; spare: number };
  store: { bytes: number; freeBytes: number };
};

type Run = {
  id: string; model: string; sessionId: string | null; startedAt: number; endedAt: number | null;
  status: "running" | "done" | "error" | "cancelled";
  state: "running" | "detached" | "cancelling" | "terminal";
  terminal: boolean; queued: boolean; error: ErrorBody | null;
  usage: { prompt_tokens: number; completion_tokens: number; total_tokens: number } | null;
  replay: { expired: boolean; firstAvailableSeq: number; lastSeq: number };
};

type Backend = {
  harness: string; state: string; models: number;
  reason?: string; version?: string; login_method?: string; detail?: string; supports?: object;
  pool?: { executor: string; size: number; busy: number; queued: number };
};

type Delta = { content?: string; reasoning_content?: string; tool_calls?: { function?: { name?: string; arguments?: string } }[] };
type Chunk = {
  choices?: { delta?: Delta }[];
  bridge?: { type: "retract"; bytes: number } | { type: "tool_use"; name: string; input: unknown } | { type: "tool_result"; output: string };
};
