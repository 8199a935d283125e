-- Every tenant's rows are in one table, and only row-level security keeps them apart.

CREATE TABLE tenants (
    id integer PRIMARY KEY,
    token_hash bytea NOT NULL UNIQUE,
    window_end timestamptz NOT NULL DEFAULT '-infinity',
    used integer NOT NULL DEFAULT 0
);
INSERT INTO tenants (id, token_hash) VALUES (1, sha256('busy-token')), (2, sha256('quiet-token'));

CREATE FUNCTION current_tenant() RETURNS integer LANGUAGE sql STABLE
RETURN nullif(current_setting('api.tenant', true), '')::integer;

CREATE TABLE people (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant integer NOT NULL REFERENCES tenants DEFAULT current_tenant(),
    email text NOT NULL
);
CREATE INDEX ON people (tenant, id);
ALTER TABLE people ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rows ON people USING (tenant = current_tenant());

-- Finds the token's tenant, counts the request in its fixed window, and makes it the tenant of
-- this transaction. An unknown token gives no row.
CREATE FUNCTION admit(token text, span interval)
RETURNS TABLE (used integer, reset_s integer, tenant text) LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
    UPDATE tenants
    SET used = CASE WHEN window_end > now() THEN tenants.used + 1 ELSE 1 END,
        window_end = CASE WHEN window_end > now() THEN window_end ELSE now() + span END
    WHERE token_hash = sha256(convert_to(token, 'UTF8'))
    RETURNING tenants.used, ceil(extract(epoch FROM window_end - now()))::integer,
        set_config('api.tenant', id::text, true);
END;

CREATE ROLE api LOGIN;
GRANT SELECT, INSERT ON people TO api;
