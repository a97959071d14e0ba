SELECT prrelid::regclass AS root, leaf.oid::regclass AS leaf, hazard
FROM pg_publication p
JOIN pg_publication_rel published ON prpubid = p.oid
JOIN pg_class leaf ON relkind = 'r' AND leaf.oid = ANY(ARRAY(
    WITH RECURSIVE tree (oid) AS (
        SELECT prrelid UNION
        SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
        JOIN pg_class child ON child.oid = inhrelid AND child.relispartition)
    SELECT oid FROM tree))
LEFT JOIN pg_index identity ON indrelid = leaf.oid AND indimmediate AND indisvalid
    AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END,
LATERAL (SELECT array_agg(attgenerated::text) AS generated FROM pg_attribute
         WHERE attrelid = leaf.oid AND NOT attisdropped AND (relreplident = 'f' OR attnum = ANY(indkey))) columns,
LATERAL (SELECT CASE
    WHEN relreplident <> 'f' AND indrelid IS NULL THEN 'no identity'
    WHEN to_jsonb(published) ->> 'prattrs' IS NOT NULL
        AND (relreplident = 'f' OR to_jsonb(published) -> 'prattrs' <> to_jsonb(indkey)) THEN 'a column list'
    WHEN 'v' = ANY(generated) THEN 'a virtual generated column'
    WHEN 's' = ANY(generated) AND to_jsonb(p) ->> 'pubgencols' = 'n' THEN 'a stored generated column'
END AS hazard) found
WHERE pubname = '$publication' AND hazard IS NOT NULL
