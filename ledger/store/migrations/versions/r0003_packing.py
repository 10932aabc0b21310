"""From here on, Postgres may hold decisions packed. No row is rewritten.

The revision keeps a release that cannot unpack them from reporting them as damaged. The function gives anyone with
``psql`` the signed bytes of a row.
"""

from alembic import op

revision = "0003"
down_revision = "0002"

_FUNCTION = r"""
CREATE OR REPLACE FUNCTION unpacked(stored bytea) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT AS $$
SELECT CASE WHEN kind NOT IN ('\x01', '\x02') THEN stored ELSE
    '{"event":{"actor":"'::bytea || substr(rest, 1, zero - 1) || convert_to(
        '","prev":"' || encode(substr(stored, 66, 32), 'hex')
        || CASE WHEN kind = '\x02' THEN '","private":"' || encode(substr(stored, 98, 32), 'hex') ELSE '' END
        || '","seq":' || replace(encode(substr(rest, zero + 1), 'escape'), '\000', ',"time":"')
        || '","type":"decision.made","v":1},"sig":"'
        || translate(encode(substr(stored, 2, 64), 'base64'), chr(10), '') || '"}', 'UTF8') END
FROM substr(stored, 1, 1) AS kind,
     substr(stored, CASE WHEN kind = '\x02' THEN 130 ELSE 98 END) AS short,
     position('\x03'::bytea IN short) AS usual,
     coalesce(overlay(short PLACING '"reason":"Action within task scope and not expired","resource":"'
                      FROM nullif(usual, 0) FOR 1), short) AS rest,
     position('\x00'::bytea IN rest) AS zero
$$
"""


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.get_bind().exec_driver_sql(_FUNCTION)
