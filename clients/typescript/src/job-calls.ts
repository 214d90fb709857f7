// A worker's calls about the jobs that it holds: one at a time, or together for the jobs of batches.
import type { Wire } from "./fields.js";
import { stringify } from "./json.js";
import { type Call, isOutage, pathOf, type Transport } from "./transport.js";

type Verb = keyof Wire["SettledLists"];
type JobCall = Call & { body: object };

export class JobCalls {
  /** `heard` is told after each call whether a gateway answered it. */
  constructor(
    readonly transport: Transport,
    private readonly heard: (answered: boolean) => void,
  ) {}

  send<Answer>(id: string, verb: Verb, call: JobCall): Promise<Answer> {
    return this.post(pathOf("jobs", id, verb), call);
  }

  protected async post<Answer>(path: string, call: Call): Promise<Answer> {
    try {
      const answer = await this.transport.send<Answer>("POST", path, call);
      this.heard(true);
      return answer;
    } catch (error) {
      this.heard(!isOutage(error));
      throw error;
    }
  }
}

const COLLECT_MILLISECONDS = 5;
const MOST_ITEMS = 1000;
/** A longer body goes alone, so that the shared one stays small. */
const MOST_ITEM_LENGTH = 2048;

interface Bulk {
  items: object[];
  answers: Promise<Wire["SettledItem"][]>;
}

/** Calls that are made at about the same time share one request. */
export class BulkCalls extends JobCalls {
  readonly #collecting = new Map<Verb, Bulk>();

  override async send<Answer>(id: string, verb: Verb, call: JobCall): Promise<Answer> {
    if (stringify(call.body).length > MOST_ITEM_LENGTH) return super.send(id, verb, call);
    const bulk = this.#collecting.get(verb) ?? this.#open(verb, call);
    const count = bulk.items.push({ id, ...call.body });
    if (count === MOST_ITEMS) this.#collecting.delete(verb);
    const answer = (await bulk.answers)[count - 1];
    // What was refused has changed nothing. Sent alone, it gets its own error, and spoils no other.
    return answer?.ok ? (answer as Answer) : super.send(id, verb, call);
  }

  #open(verb: Verb, call: Call): Bulk {
    const items: object[] = [];
    const answers = new Promise((resolve) => setTimeout(resolve, COLLECT_MILLISECONDS)).then(async () => {
      if (this.#collecting.get(verb)?.items === items) this.#collecting.delete(verb);
      try {
        return (await this.post<Wire["SettledLists"]>("/v1/settle", { ...call, body: { [verb]: items } }))[verb];
      } catch (error) {
        if (isOutage(error)) throw error;
        return [];
      }
    });
    this.#collecting.set(verb, { items, answers });
    return { items, answers };
  }
}
