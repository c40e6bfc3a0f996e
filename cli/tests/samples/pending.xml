<?xml version="1.0" encoding="UTF-8"?>
<notifications>
<notification><messageId>7be01c55d2a94f0e8c3b61a07d24e9f1</messageId><sourceMessageId>5120</sourceMessageId>
<origin>NMS</origin><accountId>0073301856</accountId><notificationType>OUT-START</notificationType>
<deliveryChannel>email</deliveryChannel><deliveryValue>imke@example.com</deliveryValue></notification>
</notifications>
