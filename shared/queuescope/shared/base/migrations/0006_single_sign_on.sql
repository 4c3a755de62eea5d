-- A session is a password user's, or that of a person whom an identity provider vouched for.
ALTER TABLE sessions
    ALTER username DROP NOT NULL,
    ADD person jsonb,
    ADD CHECK ((username IS NULL) <> (person IS NULL));
