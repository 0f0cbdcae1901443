// Written by `durable generate`. Change the app, and run that again.

export type Values = Record<string, unknown>;
type Conversion = "boolean" | "datetime" | "epoch_millis" | "int64" | "document" | null;
type Columns = [string, Conversion][];

function decoded(conversion: Conversion, value: unknown): unknown {
  if (value === null || value === undefined) return null;
  if (conversion === "boolean") return Boolean(value);
  if (conversion === "datetime") return new Date(value as string);
  if (conversion === "epoch_millis") return new Date(Number(value));
  if (conversion === "int64") return BigInt(value as string);
  return conversion === "document" ? JSON.parse(value as string) : value;
}

function encoded(conversion: Conversion, value: unknown): unknown {
  if (value === null) return null;
  if (conversion === "datetime") return (value as Date).toISOString();
  if (conversion === "epoch_millis") return (value as Date).getTime();
  if (conversion === "int64") return String(value);
  return conversion === "document" ? JSON.stringify(value) : value;
}

function converted(columns: Columns, row: object, convert: typeof decoded): Values {
  const given = new Map(Object.entries(row));
  const present = columns.filter(([name]) => given.get(name) !== undefined);
  return Object.fromEntries(present.map(([name, conversion]) => [name, convert(conversion, given.get(name))]));
}

export type Mutation =
  | { table: string; op: "upsert"; values: Values; baseVersion?: number }
  | { table: string; op: "delete"; rowId: string };

export interface Table<Row, New, Key extends unknown[], Fixed extends string> {
  readonly name: string;
  /** The row's id, from its primary key or from the parts of that. */
  id(...key: Key): string;
  /** A row of `client.query`, with all of the table's columns. */
  read(row: Readonly<Values>): Row;
  /** For `client.mutate`. A field that is left out gets its default. */
  put(row: New, baseVersion?: number): Mutation;
  delete(...key: Key): Mutation;
  /** For `client.patch`. */
  changes(values: Partial<Omit<Row, Fixed>>): Values;
}

function table<Row, New extends object, Key extends unknown[], Fixed extends string>(
  name: string,
  primaryKey: string,
  parts: string[],
  columns: Columns,
  defaults: [string, unknown][],
): Table<Row, New, Key, Fixed> {
  const idOf = (values: Values) => (parts.length ? JSON.stringify(parts.map((part) => values[part])) : String(values[primaryKey]));
  const named = (key: Key) => Object.fromEntries((parts.length ? parts : [primaryKey]).map((part, at) => [part, key[at]]));
  const id = (...key: Key) => idOf(converted(columns, named(key), encoded));
  const written = (row: object) => {
    const unknown = Object.keys(row).find((key) => !columns.some(([column]) => column === key));
    if (unknown !== undefined) throw new TypeError(`${name} has no column ${unknown}`);
    return converted(columns, row, encoded);
  };
  return {
    name,
    id,
    read: (row) => converted(columns, row, decoded) as Row,
    put(row, baseVersion) {
      const given = { ...Object.fromEntries(defaults), ...written(row) };
      const values = parts.length ? { ...given, [primaryKey]: idOf(given) } : given;
      return { table: name, op: "upsert", values, ...(baseVersion === undefined ? {} : { baseVersion }) };
    },
    delete: (...key) => ({ table: name, op: "delete", rowId: id(...key) }),
    changes: written,
  };
}

/** Syncular's `SyncRemoteClient` takes it as it is, too. */
export interface Query<Params, Row> {
  readonly id: string;
  readonly mapRow: (row: Readonly<Values>) => Row;
  readonly __params?: Params;
}
export type Snapshot<Row> = { readonly rows: readonly Row[]; readonly maxCommitSeq: number };
export type Watching<Row> = { onSnapshot(snapshot: Snapshot<Row>): void; onError?(error: Error): void };

/** Syncular's `SyncRemoteClient`. */
export interface Remote {
  query<Row, Params>(query: Query<Params, Row>, params?: Params): Promise<Snapshot<Row>>;
  watch<Row, Params>(query: Query<Params, Row>, params: Params, handlers: Watching<Row>): Promise<() => void>;
}

export function described<Params, Row>(id: string, columns: Columns): Query<Params, Row> {
  return { id, mapRow: (row) => converted(columns, row, decoded) as Row };
}

export async function query<Params, Row>(remote: Remote, asked: Query<Params, Row>, params: NoInfer<Params>) {
  return (await remote.query<Row, Params>(asked, params)).rows;
}

/** Gives the function that ends the watch. */
export function watch<Params, Row>(
  remote: Remote,
  asked: Query<Params, Row>,
  params: NoInfer<Params>,
  handlers: Watching<NoInfer<Row>>,
) {
  return remote.watch<Row, Params>(asked, params, handlers);
}

export type Transport = (request: Uint8Array) => Promise<Uint8Array>;

/** A replay lacks the result if its caller has lost rights since. */
export type CommandOutcome<Result> =
  | { status: "applied" | "cached"; commitSeq?: number; result?: Result }
  | { status: "rejected"; code: RejectionCode | (string & {}); message: string; details?: Values };

/** The command has no outcome. If it is `retryable`, send it again under the same request id. */
export class OperationError extends Error {
  readonly code: string;
  readonly retryable: boolean;
  constructor(code: string, message: string, retryable: boolean) {
    super(message);
    this.code = code;
    this.retryable = retryable;
  }
}

type Tagged = { t: string; v?: any };

function tagged(value: unknown): Tagged {
  if (value === null || value === undefined) return { t: "null" };
  if (typeof value === "bigint") return { t: "integer", v: String(value) };
  if (value instanceof Uint8Array) return { t: "bytes", v: btoa(Array.from(value, (byte) => String.fromCharCode(byte)).join("")) };
  if (Array.isArray(value)) return { t: "array", v: value.map(tagged) };
  if (typeof value !== "object") return { t: typeof value, v: value };
  const members = Object.entries(value).filter(([, each]) => each !== undefined);
  return { t: "object", v: members.map(([name, each]) => [name, tagged(each)]) };
}

function untagged({ t, v }: Tagged): any {
  if (t === "integer") return BigInt(v);
  if (t === "bytes") return Uint8Array.from(atob(v), (each) => each.charCodeAt(0));
  if (t === "array") return v.map(untagged);
  return t === "object" ? Object.fromEntries(v.map(([name, each]: [string, Tagged]) => [name, untagged(each)])) : (v ?? null);
}

/** Syncular's remote client leaves a command's result out, so this speaks through its transport alone. */
export function command<Params, Result>(clientId: string, transport: Transport, operationId: string, columns: Columns | null) {
  return async (params: Params, requestId: string = crypto.randomUUID()): Promise<CommandOutcome<Result>> => {
    const request = tagged({ revision: 1, kind: "command", clientId, operationId, requestId, params });
    const answer = await transport(new TextEncoder().encode(JSON.stringify(request)));
    const reply = untagged(JSON.parse(new TextDecoder().decode(answer)));
    if (reply.kind === "error") throw new OperationError(reply.code, reply.message, reply.retryable);
    if (reply.status === "rejected") {
      const { code, message, details } = reply.results[0];
      return { status: "rejected", code, message, details };
    }
    const read = (row: any) => (columns && row ? converted(columns, row, decoded) : row);
    const result = Array.isArray(reply.result) ? reply.result.map(read) : read(reply.result);
    return { status: reply.status, commitSeq: reply.commitSeq, result };
  };
}

/** For Syncular's client. */
export const schema = {
  "version": 1,
  "tables": [
    {
      "name": "members",
      "columns": [
        {
          "name": "user",
          "type": "string",
          "nullable": false
        },
        {
          "name": "role",
          "type": "string",
          "nullable": false
        },
        {
          "name": "customer_id",
          "type": "string",
          "nullable": true
        }
      ],
      "primaryKey": "user",
      "scopes": [
        {
          "pattern": "user:{user}",
          "column": "user"
        }
      ],
      "indexes": [
        {
          "name": "members_by_customer",
          "columns": [
            "customer_id"
          ],
          "unique": false
        }
      ]
    },
    {
      "name": "teams",
      "columns": [
        {
          "name": "id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "name",
          "type": "string",
          "nullable": false
        },
        {
          "name": "tenant_wide",
          "type": "string",
          "nullable": false
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "tenant:{tenant_wide}",
          "column": "tenant_wide"
        }
      ]
    },
    {
      "name": "team_members",
      "columns": [
        {
          "name": "team_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "user",
          "type": "string",
          "nullable": false
        },
        {
          "name": "id",
          "type": "string",
          "nullable": false
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "team:{team_id}",
          "column": "team_id"
        }
      ],
      "indexes": [
        {
          "name": "team_members_by_user",
          "columns": [
            "user"
          ],
          "unique": false
        }
      ]
    },
    {
      "name": "prices",
      "columns": [
        {
          "name": "sku",
          "type": "string",
          "nullable": false
        },
        {
          "name": "name",
          "type": "string",
          "nullable": false
        },
        {
          "name": "amount",
          "type": "string",
          "nullable": false
        },
        {
          "name": "tenant_wide",
          "type": "string",
          "nullable": false
        }
      ],
      "primaryKey": "sku",
      "scopes": [
        {
          "pattern": "tenant:{tenant_wide}",
          "column": "tenant_wide"
        }
      ]
    },
    {
      "name": "parts",
      "columns": [
        {
          "name": "sku",
          "type": "string",
          "nullable": false
        },
        {
          "name": "stock",
          "type": "integer",
          "nullable": false
        },
        {
          "name": "shelf",
          "type": "string",
          "nullable": false
        },
        {
          "name": "tenant_wide",
          "type": "string",
          "nullable": false
        }
      ],
      "primaryKey": "sku",
      "scopes": [
        {
          "pattern": "tenant:{tenant_wide}",
          "column": "tenant_wide"
        }
      ]
    },
    {
      "name": "holidays",
      "columns": [
        {
          "name": "date",
          "type": "string",
          "nullable": false
        },
        {
          "name": "name",
          "type": "string",
          "nullable": false
        },
        {
          "name": "tenant_wide",
          "type": "string",
          "nullable": false
        }
      ],
      "primaryKey": "date",
      "scopes": [
        {
          "pattern": "tenant:{tenant_wide}",
          "column": "tenant_wide"
        }
      ]
    },
    {
      "name": "customers",
      "columns": [
        {
          "name": "id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "name",
          "type": "string",
          "nullable": false
        },
        {
          "name": "address",
          "type": "json",
          "nullable": true
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "customer:{customer_id}",
          "column": "id"
        }
      ]
    },
    {
      "name": "orders",
      "columns": [
        {
          "name": "id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "team_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "customer_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "summary",
          "type": "string",
          "nullable": false
        },
        {
          "name": "status",
          "type": "string",
          "nullable": false
        },
        {
          "name": "due",
          "type": "string",
          "nullable": true
        },
        {
          "name": "price",
          "type": "string",
          "nullable": false
        },
        {
          "name": "cost",
          "type": "string",
          "nullable": true
        },
        {
          "name": "tags",
          "type": "json",
          "nullable": false
        },
        {
          "name": "created_at",
          "type": "string",
          "nullable": true
        },
        {
          "name": "updated_at",
          "type": "string",
          "nullable": true
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "team:{team_id}",
          "column": "team_id"
        },
        {
          "pattern": "customer:{customer_id}",
          "column": "customer_id"
        }
      ],
      "indexes": [
        {
          "name": "orders_by_customer",
          "columns": [
            "customer_id"
          ],
          "unique": false
        },
        {
          "name": "orders_by_due",
          "columns": [
            "status",
            "due"
          ],
          "unique": false
        },
        {
          "name": "orders_by_status",
          "columns": [
            "status"
          ],
          "unique": false
        }
      ]
    },
    {
      "name": "line_items",
      "columns": [
        {
          "name": "id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "order_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "sku",
          "type": "string",
          "nullable": true
        },
        {
          "name": "quantity",
          "type": "integer",
          "nullable": false
        },
        {
          "name": "unit_price",
          "type": "string",
          "nullable": false
        },
        {
          "name": "team_id",
          "type": "string",
          "nullable": true
        },
        {
          "name": "customer_id",
          "type": "string",
          "nullable": true
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "team:{team_id}",
          "column": "team_id"
        },
        {
          "pattern": "customer:{customer_id}",
          "column": "customer_id"
        }
      ],
      "indexes": [
        {
          "name": "items_by_order",
          "columns": [
            "order_id"
          ],
          "unique": false
        },
        {
          "name": "items_by_sku",
          "columns": [
            "sku"
          ],
          "unique": false
        }
      ]
    },
    {
      "name": "photos",
      "columns": [
        {
          "name": "id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "order_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "file",
          "type": "blob_ref",
          "nullable": false
        },
        {
          "name": "team_id",
          "type": "string",
          "nullable": true
        },
        {
          "name": "customer_id",
          "type": "string",
          "nullable": true
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "team:{team_id}",
          "column": "team_id"
        },
        {
          "pattern": "customer:{customer_id}",
          "column": "customer_id"
        }
      ],
      "indexes": [
        {
          "name": "photos_by_order",
          "columns": [
            "order_id"
          ],
          "unique": false
        }
      ]
    },
    {
      "name": "comments",
      "columns": [
        {
          "name": "id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "order_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "text",
          "type": "string",
          "nullable": false
        },
        {
          "name": "reply_to",
          "type": "string",
          "nullable": true
        },
        {
          "name": "team_id",
          "type": "string",
          "nullable": true
        },
        {
          "name": "customer_id",
          "type": "string",
          "nullable": true
        },
        {
          "name": "author",
          "type": "string",
          "nullable": false
        },
        {
          "name": "created_at",
          "type": "string",
          "nullable": true
        }
      ],
      "primaryKey": "id",
      "scopes": [
        {
          "pattern": "team:{team_id}",
          "column": "team_id"
        },
        {
          "pattern": "customer:{customer_id}",
          "column": "customer_id"
        }
      ],
      "indexes": [
        {
          "name": "comments_by_order",
          "columns": [
            "order_id"
          ],
          "unique": false
        },
        {
          "name": "comments_by_parent",
          "columns": [
            "reply_to"
          ],
          "unique": false
        }
      ]
    },
    {
      "name": "invoices",
      "columns": [
        {
          "name": "order_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "customer_id",
          "type": "string",
          "nullable": false
        },
        {
          "name": "total",
          "type": "string",
          "nullable": false
        },
        {
          "name": "due",
          "type": "string",
          "nullable": false
        },
        {
          "name": "number",
          "type": "integer",
          "nullable": true
        },
        {
          "name": "issued_at",
          "type": "string",
          "nullable": true
        },
        {
          "name": "paid",
          "type": "boolean",
          "nullable": false
        }
      ],
      "primaryKey": "order_id",
      "scopes": [
        {
          "pattern": "customer:{customer_id}",
          "column": "customer_id"
        }
      ],
      "indexes": [
        {
          "name": "invoices_by_number",
          "columns": [
            "number"
          ],
          "unique": true
        },
        {
          "name": "invoices_by_total",
          "columns": [
            "total"
          ],
          "unique": false
        },
        {
          "name": "invoices_by_time",
          "columns": [
            "issued_at"
          ],
          "unique": false
        }
      ]
    }
  ]
} as const;

export type MembersRow = {
  "user": string;
  "role": "admin" | "dispatcher" | "technician" | "customer";
  "customer_id": string | null;
};

export type NewMembersRow = {
  "user": string;
  "role": "admin" | "dispatcher" | "technician" | "customer";
  "customer_id"?: string | null;
};

export type TeamsRow = {
  "id": string;
  "name": string;
  "tenant_wide": string;
};

export type NewTeamsRow = {
  "id": string;
  "name": string;
};

export type TeamMembersRow = {
  "team_id": string;
  "user": string;
  "id": string;
};

export type NewTeamMembersRow = {
  "team_id": string;
  "user": string;
};

export type PricesRow = {
  "sku": string;
  "name": string;
  "amount": string;
  "tenant_wide": string;
};

export type NewPricesRow = {
  "sku": string;
  "name": string;
  "amount": string;
};

export type PartsRow = {
  "sku": string;
  "stock": number;
  "shelf": string;
  "tenant_wide": string;
};

export type NewPartsRow = {
  "sku": string;
  "stock": number;
  "shelf"?: string;
};

export type HolidaysRow = {
  "date": string;
  "name": string;
  "tenant_wide": string;
};

export type NewHolidaysRow = {
  "date": string;
  "name": string;
};

export type Address = {
  "street": string;
  "city": string;
};

export type CustomersRow = {
  "id": string;
  "name": string;
  "address": Address | null;
};

export type NewCustomersRow = {
  "id": string;
  "name": string;
  "address"?: Address | null;
};

export type OrdersRow = {
  "id": string;
  "team_id": string;
  "customer_id": string;
  "summary": string;
  "status": "open" | "done" | "cancelled" | "closed";
  "due": Date | null;
  "price": string;
  "cost": string | null;
  "tags": (string)[];
  "created_at": Date | null;
  "updated_at": Date | null;
};

export type NewOrdersRow = {
  "id": string;
  "team_id": string;
  "customer_id": string;
  "summary": string;
  "status"?: "open" | "done" | "cancelled" | "closed";
  "due"?: Date | null;
  "price"?: string;
  "cost"?: string | null;
  "tags"?: (string)[];
  "created_at"?: Date | null;
  "updated_at"?: Date | null;
};

export type LineItemsRow = {
  "id": string;
  "order_id": string;
  "sku": string | null;
  "quantity": number;
  "unit_price": string;
  "team_id": string | null;
  "customer_id": string | null;
};

export type NewLineItemsRow = {
  "id": string;
  "order_id": string;
  "sku"?: string | null;
  "quantity": number;
  "unit_price": string;
  "team_id"?: string | null;
  "customer_id"?: string | null;
};

export type PhotosRow = {
  "id": string;
  "order_id": string;
  "file": string;
  "team_id": string | null;
  "customer_id": string | null;
};

export type NewPhotosRow = {
  "id": string;
  "order_id": string;
  "file": string;
  "team_id"?: string | null;
  "customer_id"?: string | null;
};

export type CommentsRow = {
  "id": string;
  "order_id": string;
  "text": string;
  "reply_to": string | null;
  "team_id": string | null;
  "customer_id": string | null;
  "author": string;
  "created_at": Date | null;
};

export type NewCommentsRow = {
  "id": string;
  "order_id": string;
  "text": string;
  "reply_to"?: string | null;
  "team_id"?: string | null;
  "customer_id"?: string | null;
  "author"?: string;
  "created_at"?: Date | null;
};

export type InvoicesRow = {
  "order_id": string;
  "customer_id": string;
  "total": string;
  "due": string;
  "number": number | null;
  "issued_at": Date | null;
  "paid": boolean;
};

export type NewInvoicesRow = {
  "order_id": string;
  "customer_id": string;
  "total": string;
  "due": string;
  "number"?: number | null;
  "issued_at"?: Date | null;
  "paid"?: boolean;
};

export type OfCustomer = {
  "customer_id": string;
};

export type Words = {
  "text": string;
  "status"?: string | null;
  "offset"?: number;
};

export type Period = {
  "since": string;
  "at_least"?: string;
};

export type Handover = {
  "order_id": string;
  "team_id": string;
};

export type OfOrder = {
  "order_id": string;
};

export type RejectionCode =
  | "blob.not_found"
  | "comment.order"
  | "comment.reply"
  | "invoice.order"
  | "item.order"
  | "item.sku"
  | "member.customer"
  | "member.unknown"
  | "order.customer"
  | "order.not_done"
  | "order.team"
  | "order.too_many_items"
  | "part.out_of_stock"
  | "part.sku"
  | "photo.order"
  | "quota.exceeded"
  | "sync.constraint_violation"
  | "sync.crdt_merge_failed"
  | "sync.forbidden"
  | "sync.invalid_request"
  | "sync.row_missing"
  | "sync.unknown_table"
  | "sync.version_conflict"
  | "team_member.team"
  | "team_member.user";

export const tables = {
  ["members"]: table<MembersRow, NewMembersRow, [string], "user">("members", "user", [], [["user", null], ["role", null], ["customer_id", null]], [["customer_id", null]]),
  ["teams"]: table<TeamsRow, NewTeamsRow, [string], "id" | "tenant_wide">("teams", "id", [], [["id", null], ["name", null], ["tenant_wide", null]], [["tenant_wide", "all"]]),
  ["team_members"]: table<TeamMembersRow, NewTeamMembersRow, [string, string], "id" | "team_id" | "user">("team_members", "id", ["team_id", "user"], [["team_id", null], ["user", null], ["id", null]], []),
  ["prices"]: table<PricesRow, NewPricesRow, [string], "sku" | "tenant_wide">("prices", "sku", [], [["sku", null], ["name", null], ["amount", null], ["tenant_wide", null]], [["tenant_wide", "all"]]),
  ["parts"]: table<PartsRow, NewPartsRow, [string], "sku" | "tenant_wide">("parts", "sku", [], [["sku", null], ["stock", null], ["shelf", null], ["tenant_wide", null]], [["shelf", ""], ["tenant_wide", "all"]]),
  ["holidays"]: table<HolidaysRow, NewHolidaysRow, [string], "date" | "tenant_wide">("holidays", "date", [], [["date", null], ["name", null], ["tenant_wide", null]], [["tenant_wide", "all"]]),
  ["customers"]: table<CustomersRow, NewCustomersRow, [string], "id">("customers", "id", [], [["id", null], ["name", null], ["address", "document"]], [["address", null]]),
  ["orders"]: table<OrdersRow, NewOrdersRow, [string], "id" | "team_id" | "customer_id">("orders", "id", [], [["id", null], ["team_id", null], ["customer_id", null], ["summary", null], ["status", null], ["due", "datetime"], ["price", null], ["cost", null], ["tags", "document"], ["created_at", "datetime"], ["updated_at", "datetime"]], [["status", "open"], ["due", null], ["price", "0.00"], ["cost", null], ["tags", "[]"], ["created_at", null], ["updated_at", null]]),
  ["line_items"]: table<LineItemsRow, NewLineItemsRow, [string], "id" | "team_id" | "customer_id">("line_items", "id", [], [["id", null], ["order_id", null], ["sku", null], ["quantity", null], ["unit_price", null], ["team_id", null], ["customer_id", null]], [["team_id", null], ["customer_id", null]]),
  ["photos"]: table<PhotosRow, NewPhotosRow, [string], "id" | "team_id" | "customer_id">("photos", "id", [], [["id", null], ["order_id", null], ["file", null], ["team_id", null], ["customer_id", null]], [["team_id", null], ["customer_id", null]]),
  ["comments"]: table<CommentsRow, NewCommentsRow, [string], "id" | "team_id" | "customer_id">("comments", "id", [], [["id", null], ["order_id", null], ["text", null], ["reply_to", null], ["team_id", null], ["customer_id", null], ["author", null], ["created_at", "datetime"]], [["reply_to", null], ["team_id", null], ["customer_id", null], ["author", ""], ["created_at", null]]),
  ["invoices"]: table<InvoicesRow, NewInvoicesRow, [string], "order_id" | "customer_id">("invoices", "order_id", [], [["order_id", null], ["customer_id", null], ["total", null], ["due", null], ["number", null], ["issued_at", "datetime"], ["paid", "boolean"]], [["number", null], ["issued_at", null], ["paid", false]]),
};

/** For `query` and `watch`. */
export const queries = {
  ["customer_orders"]: described<OfCustomer, {
    "id": string;
    "summary": string;
    "status": string;
    "due": Date | null;
  }>("customer_orders", [["id", null], ["summary", null], ["status", null], ["due", "datetime"]]),
  ["find_orders"]: described<Words, {
    "id": string;
    "summary": string;
    "status": string;
    "due": Date | null;
  }>("find_orders", [["id", null], ["summary", null], ["status", null], ["due", "datetime"]]),
  ["find_orders.facets"]: described<Words, {
    "column": string;
    "value": string | null;
    "count": number;
  }>("find_orders.facets", [["column", null], ["value", null], ["count", null]]),
  ["revenue"]: described<Period, {
    "customer_id": string;
    "billed": string;
    "largest": string;
  }>("revenue", [["customer_id", null], ["billed", null], ["largest", null]]),
};

/** Takes the client's id, and Syncular's `httpRemoteOperationTransport`. */
export function commands(clientId: string, transport: Transport) {
  return {
    ["hand_over"]: command<Handover, undefined>(clientId, transport, "hand_over", null),
    ["invoice"]: command<OfOrder, {
    "order_id": string;
    "customer_id": string;
    "total": string;
    "due": string;
    "number": number | null;
    "issued_at": Date | null;
    "paid": boolean;
  }>(clientId, transport, "invoice", [["order_id", null], ["customer_id", null], ["total", null], ["due", null], ["number", null], ["issued_at", "datetime"], ["paid", "boolean"]]),
  };
}
