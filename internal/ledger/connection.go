package ledger

// Connection sums up a job's connections to one host and port that ended alike.
type Connection struct {
	// Host is "*" in the entry that counts the refusals for which the list had no room.
	Host string `json:"host"`
	Port int    `json:"port"`
	// Address is the IP address last dialled or refused. It is empty if an upstream proxy chose it.
	Address string `json:"address,omitzero"`
	Allowed bool   `json:"allowed"`
	// Reason says why they were refused or, if they were allowed, why one failed.
	Reason string `json:"reason,omitzero"`
	// Credential names the worker's credential that the proxy added to requests.
	Credential    string `json:"credential,omitzero"`
	Count         int    `json:"count"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
}
