"""URL paths that hjd-al adds to the private server. Secrets go in the query string, which is never logged."""

JOIN_PATH = "hjd-al/join"
STUDY_PATH = "hjd-al/study"
POLICY_PATH = "hjd-al/api/rules"
PARTICIPANTS_PATH = "hjd-al/api/participants"
KEY_PARAMETER = "key"
