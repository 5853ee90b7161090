-- The searches that the parameters `location` and `device` leave.
CREATE VIEW selected AS
FROM searches
WHERE (getvariable('location') IS NULL OR lower(location) = lower(getvariable('location')::VARCHAR))
  AND (getvariable('device') IS NULL OR device = lower(getvariable('device')::VARCHAR));
