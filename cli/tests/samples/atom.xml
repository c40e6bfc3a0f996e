<feed xmlns="http://www.w3.org/2005/Atom"><entry>
  <link rel="edit" href="https://pod.example.com/hcmRestApi/atomservlet/employee/empupdate/5F0C"/>
  <id>urn:uuid:5F0C</id>
  <updated>2026-05-04T08:30:00.000Z</updated><published>2026-05-04T08:30:00.000Z</published>
  <content>{"Context": [{"PersonId": "300000000000417", "PersonNumber": "000417", "EffectiveDate": "2026-05-04"}],
    "Changed Attributes": [{"TownOrCity": {"old": "Ashby", "new": "Elmford"}}]}</content>
</entry></feed>
