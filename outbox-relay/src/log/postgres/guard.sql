-- PostgreSQL refuses UPDATE and DELETE on a published table whose old rows it could not publish.
-- This finds each such table of the publication, and mends it or takes it out. It never fails the
-- statement that it follows.
DECLARE
    publication CONSTANT name := '$publication';
    outbox CONSTANT oid := $outbox;
    part record;
BEGIN
    IF EXISTS (SELECT FROM pg_publication p WHERE pubname = publication AND to_jsonb(p) ->> 'pubgencols' = 'n') THEN
        EXECUTE format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', publication);
    END IF;
    -- A new partition does not inherit its table's identity, and its first update would stop the capture.
    FOR part IN
        WITH RECURSIVE tree (oid, is_root) AS (
            SELECT prrelid, true FROM pg_publication p
            JOIN pg_publication_rel ON prpubid = p.oid JOIN pg_class root ON root.oid = prrelid
            WHERE pubname = publication AND relkind = 'p' AND relreplident = 'f' AND prrelid <> outbox
            UNION SELECT inhrelid, false FROM pg_inherits JOIN tree ON inhparent = tree.oid)
        SELECT oid::regclass AS leaf FROM tree JOIN pg_class USING (oid)
        WHERE NOT is_root AND relkind IN ('r', 'p') AND relreplident <> 'f'
    LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', part.leaf);
    END LOOP;
    LOOP
        SELECT * INTO part FROM ($hazards) hazards LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF part.hazard = 'no identity' THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', part.leaf);
            RAISE WARNING 'surehop has set REPLICA IDENTITY FULL on %, as its updates would fail', part.leaf;
        ELSIF part.hazard = 'a column list' AND part.root = outbox THEN
            EXECUTE format('ALTER PUBLICATION %I DROP TABLE %s', publication, part.root);
            EXECUTE format('ALTER PUBLICATION %I ADD TABLE %s', publication, part.root);
        ELSE
            EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, part.root);
            RAISE WARNING 'surehop no longer follows %, as its updates would fail (%)', part.root, part.hazard;
        END IF;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'surehop cannot keep the publication % from failing updates: %', publication, SQLERRM;
END
