/*M!999999\- enable the sandbox mode */ 

/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!40101 SET @OLD_CHARACTER_SET_RESULTS=@@CHARACTER_SET_RESULTS */;
/*!40101 SET @OLD_COLLATION_CONNECTION=@@COLLATION_CONNECTION */;
/*!40101 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES, SQL_NOTES=0 */;
DROP TABLE IF EXISTS `items`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `items` (
  `id` int(11) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=latin1 COLLATE=latin1_swedish_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `items` WRITE;
/*!40000 ALTER TABLE `items` DISABLE KEYS */;
/*!40000 ALTER TABLE `items` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_inbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox` (
  `consumer` varbinary(255) NOT NULL,
  `message_key` varbinary(255) NOT NULL,
  `handled_at` datetime(6) NOT NULL,
  PRIMARY KEY (`consumer`,`message_key`),
  KEY `by_age` (`consumer`,`handled_at`)
) ENGINE=InnoDB DEFAULT CHARSET=latin1 COLLATE=latin1_swedish_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_inbox` WRITE;
/*!40000 ALTER TABLE `surehop_inbox` DISABLE KEYS */;
INSERT INTO `surehop_inbox` VALUES (0x62696C6C696E67,0x68616E646C6564,'2026-12-26 11:50:06.000000');
/*!40000 ALTER TABLE `surehop_inbox` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `body` longblob NOT NULL,
  `message_id` varchar(255) NOT NULL DEFAULT uuid(),
  `content_type` varchar(255) DEFAULT NULL,
  `headers` mediumtext DEFAULT NULL,
  `properties` text DEFAULT NULL,
  `mandatory` tinyint(1) NOT NULL DEFAULT 1,
  `ordering_key` varchar(255) DEFAULT NULL,
  `deliver_at` datetime(6) DEFAULT NULL,
  `timer_key` varbinary(1020) DEFAULT NULL,
  `created_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `state` enum('pending','taken','retrying','deferred','held','parked') NOT NULL DEFAULT 'pending',
  `attempts` int(11) NOT NULL DEFAULT 0,
  `last_error` text DEFAULT NULL,
  `key_hash` bigint(20) DEFAULT NULL,
  `waits_for` bigint(20) NOT NULL DEFAULT 0,
  `size` bigint(20) GENERATED ALWAYS AS (octet_length(`body`) + coalesce(octet_length(`headers`),0) + coalesce(octet_length(`properties`),0)) STORED,
  `timer_id` varbinary(1020) GENERATED ALWAYS AS (if(`deliver_at` is null,NULL,`message_id`)) STORED,
  PRIMARY KEY (`id`),
  KEY `by_state` (`state`,`waits_for`,`deliver_at`,`id`,`size`),
  KEY `by_key` (`key_hash`,`id`),
  KEY `by_timer_id` (`timer_id`),
  KEY `by_timer_key` (`timer_key`)
) ENGINE=InnoDB AUTO_INCREMENT=9 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox` WRITE;
/*!40000 ALTER TABLE `surehop_outbox` DISABLE KEYS */;
INSERT INTO `surehop_outbox` VALUES (2,'shop','late',0x7061726B6564,'parked',NULL,NULL,NULL,1,'order-7',NULL,NULL,'2026-12-26 11:50:04.254299','parked',1,'unroutable: no queue is bound to exchange \"shop\" for routing key \"late\"; bind one first',1960595052157644837,0,6,NULL);
INSERT INTO `surehop_outbox` VALUES (3,'shop','good',0x68656C64,'held',NULL,NULL,NULL,1,'order-7',NULL,NULL,'2026-12-26 11:50:04.296533','held',0,NULL,1960595052157644837,1960595052157644837,4,NULL);
INSERT INTO `surehop_outbox` VALUES (4,'shop','full',0x6465666572726564,'deferred',NULL,NULL,NULL,1,NULL,NULL,NULL,'2026-12-26 11:50:04.333834','deferred',0,'refused by the broker: a queue is full or unavailable',NULL,5869663653248734134,8,NULL);
INSERT INTO `surehop_outbox` VALUES (5,'shop','late',0x7265747279696E67,'retrying',NULL,NULL,NULL,1,NULL,'2026-12-26 11:50:07.205677',NULL,'2026-12-26 11:50:05.582901','retrying',1,'unroutable: no queue is bound to exchange \"shop\" for routing key \"late\"; bind one first',NULL,0,8,0x7265747279696E67);
INSERT INTO `surehop_outbox` VALUES (6,'shop','good',0x6475652D74696D6572,'due-timer',NULL,NULL,NULL,1,NULL,'2026-01-01 00:00:00.000000',NULL,'2026-12-26 11:50:06.555498','pending',0,NULL,NULL,0,9,0x6475652D74696D6572);
INSERT INTO `surehop_outbox` VALUES (7,'shop','good',0x74696D6572,'timer',NULL,NULL,NULL,1,NULL,'2120-01-01 00:00:00.000000',0x747269616C2D37,'2026-12-26 11:50:06.613407','pending',0,NULL,NULL,0,5,0x74696D6572);
INSERT INTO `surehop_outbox` VALUES (8,'shop','good',0x00FF0A,'rich','application/octet-stream','{\"small\":{\"$i16\":-7},\"tenant\":\"Zoë\"}','{\"correlation_id\":\"request-1\"}',1,'é',NULL,NULL,'2026-12-26 11:50:06.673359','pending',0,NULL,NULL,0,70,NULL);
/*!40000 ALTER TABLE `surehop_outbox` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_lease`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_lease` (
  `id` int(11) NOT NULL,
  `token` bigint(20) NOT NULL,
  `holder` text NOT NULL,
  `expires_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_lease` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_lease` DISABLE KEYS */;
INSERT INTO `surehop_outbox_lease` VALUES (1,2,'outbox-relay surehop_outbox (pid 17173 on worker)','2026-12-26 11:50:06.484482');
/*!40000 ALTER TABLE `surehop_outbox_lease` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_log`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_log` (
  `id` int(11) NOT NULL,
  `token` bigint(20) NOT NULL,
  `origin` text NOT NULL,
  `captured` mediumtext NOT NULL,
  `resume_at` bigint(20) NOT NULL,
  `last_change` text NOT NULL,
  `read_up_to` datetime(6) NOT NULL,
  `stopped` mediumtext DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_log` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_log` DISABLE KEYS */;
INSERT INTO `surehop_outbox_log` VALUES (1,0,'server_id 1','[{\"name\":\"items\",\"schema\":\"shop\",\"since\":4294986983}]',4294986416,'{\"row\":0,\"step\":0,\"transaction\":0}','2026-12-26 11:50:06.908687',NULL);
/*!40000 ALTER TABLE `surehop_outbox_log` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_schema`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_schema` (
  `version` int(11) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=latin1 COLLATE=latin1_swedish_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_schema` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_schema` DISABLE KEYS */;
INSERT INTO `surehop_outbox_schema` VALUES (1);
INSERT INTO `surehop_outbox_schema` VALUES (2);
/*!40000 ALTER TABLE `surehop_outbox_schema` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_sent`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!40101 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_sent` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `message_id` varbinary(1020) NOT NULL,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `sent_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_message_id` (`message_id`),
  KEY `by_sent_at` (`sent_at`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_sent` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_sent` DISABLE KEYS */;
INSERT INTO `surehop_outbox_sent` VALUES (1,0x73656E74,'shop','good','2026-12-26 11:50:05.243158');
/*!40000 ALTER TABLE `surehop_outbox_sent` ENABLE KEYS */;
UNLOCK TABLES;
/*!40103 SET TIME_ZONE=@OLD_TIME_ZONE */;

/*!40101 SET SQL_MODE=@OLD_SQL_MODE */;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
/*!40014 SET UNIQUE_CHECKS=@OLD_UNIQUE_CHECKS */;
/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CHARACTER_SET_CLIENT */;
/*!40101 SET CHARACTER_SET_RESULTS=@OLD_CHARACTER_SET_RESULTS */;
/*!40101 SET COLLATION_CONNECTION=@OLD_COLLATION_CONNECTION */;
/*!40111 SET SQL_NOTES=@OLD_SQL_NOTES */;

